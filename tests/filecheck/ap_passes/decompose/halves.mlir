// RUN: xdsl-opt %s -p ap-decompose,ap-simplify | xdsl-opt | filecheck %s --check-prefix CPU
// RUN: xdsl-opt %s -p 'ap-decompose{target=gpu},ap-simplify,ap-hoist-narrowing' | xdsl-opt | filecheck %s --check-prefix GPU

// CPU: ap.matmul {{.*}} : tensor<4x4xf32>
// CPU-NOT: xf16>
// CPU: ap.exp {{.*}} : tensor<4x4xf32>
// CPU-NEXT: ap.cast {{.*}} : tensor<4x4xf16>

// GPU: [[T:%.*]] = ap.view %x[i1, i0] : tensor<8x4xf16>
// GPU-NEXT: ap.matmul %x, [[T]] : tensor<4x4xf16>
// GPU-NEXT: ap.cast {{.*}} : tensor<4x4xf32>
// GPU-NEXT: ap.exp {{.*}} : tensor<4x4xf32>
// GPU-NEXT: ap.cast {{.*}} : tensor<4x4xf16>
func.func @main(%x: tensor<4x8xf16>) -> (tensor<4x4xf16>, tensor<2xbf16>, tensor<2xf16>) {
  %product = pd_op.matmul(%x, %x) {transpose_y = true} : tensor<4x4xf16>
  %y = pd_op.exp(%product) : tensor<4x4xf16>
  // CPU: ap.constant(dense<[1.500000e+00, 2.560000e+02]> : tensor<2xbf16>)
  %table = pd_op.assign_value() {shape = [2], dtype = "bfloat16", values = [1.5, 257.0]} : tensor<2xbf16>
  // CPU: ap.splat(0xfc00 : f16)
  %mask = pd_op.full() {shape = [2], dtype = "float16", value = -1.0e9} : tensor<2xf16>
  func.return %y, %table, %mask : tensor<4x4xf16>, tensor<2xbf16>, tensor<2xf16>
}
