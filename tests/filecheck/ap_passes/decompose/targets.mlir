// RUN: xdsl-opt %s -p ap-decompose | filecheck %s --check-prefix CPU
// RUN: xdsl-opt %s -p 'ap-decompose{target=general}' | filecheck %s --check-prefix GENERAL

// CPU: ap.window {{.*}} sizes = array<i64: 1, 9>
// CPU: ap.window {{.*}} sizes = array<i64: 9, 1>
// GENERAL: ap.window {{.*}} sizes = array<i64: 9, 9>
// GENERAL-NOT: ap.window
func.func @main(%x: tensor<1x8x20x20xf32>) -> tensor<1x8x20x20xf32> {
  %window = pd_op.full_int_array() {value = [9, 9]} : tensor<2xi64>
  %y = pd_op.pool2d(%x, %window) {paddings = [4, 4]} : tensor<1x8x20x20xf32>
  func.return %y : tensor<1x8x20x20xf32>
}
