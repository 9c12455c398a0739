// RUN: EACH_CASE -p 'ap-gpu{keep=softmax}' | filecheck %s
// RUN: EACH_CASE -p 'ap-gpu{precision=int8}' | filecheck %s --check-prefix PRECISION
// RUN: EACH_CASE -p ap-cpu,ap-gpu | filecheck %s --check-prefix CPU
// RUN: EACH_CASE -p ap-gpu-to-llvm | filecheck %s --check-prefix EARLY

// PRECISION: the precision int8 is not one of float32, tf32, float16, bfloat16
// CPU: ap-gpu cannot take kernels that are for a CPU
// EARLY: the module has no GPU kernels: run ap-gpu

// CHECK: ap.scan has no GPU schedule
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = ap.scan %x {kind = "add", axis = 0} : tensor<8xf32>
  func.return %y : tensor<8xf32>
}

// -----

// CHECK: ap.sort has no GPU schedule
func.func @main(%x: tensor<8xf32>) -> tensor<8xi64> {
  %y = ap.sort %x {axis = 0, descending = false} : tensor<8xi64>
  func.return %y : tensor<8xi64>
}

// -----

// CHECK: ap.scatter has no GPU schedule
func.func @main(%x: tensor<8xf32>, %at: tensor<8xi64>) -> tensor<8xf32> {
  %y = ap.scatter %x, %at, %x {kind = "add", axis = 0} : tensor<8xf32>
  func.return %y : tensor<8xf32>
}

// -----

// CHECK: pd_op.softmax has no GPU schedule
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = pd_op.softmax(%x) {axis = 0} : tensor<8xf32>
  func.return %y : tensor<8xf32>
}
