// RUN: EACH_CASE -p ap-fold-affine | filecheck %s

// 2 * ((h + 1) @ w) becomes h @ (2 * w) + b.
// CHECK-LABEL: @main
// CHECK-NEXT: %h = ap.mul %x, %x
// CHECK-NEXT: %[[W:.*]] = ap.constant(dense<{{\[}}[2.000000e+00, 4.000000e+00], [6.000000e+00, 8.000000e+00]]>
// CHECK-NEXT: ap.matmul %h, %[[W]]
// CHECK-NEXT: ap.constant(dense<[8.000000e+00, 1.200000e+01]>
// CHECK-NEXT: ap.view
// CHECK-NEXT: ap.add
// CHECK-NEXT: func.return
func.func @main(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = ap.constant(dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>) : tensor<2x2xf32>
  %one = ap.splat(1.0 : f32) : tensor<3x2xf32>
  %two = ap.splat(2.0 : f32) : tensor<3x2xf32>
  %h = ap.mul %x, %x : tensor<3x2xf32>
  %shifted = ap.add %h, %one : tensor<3x2xf32>
  %product = ap.matmul %shifted, %w : tensor<3x2xf32>
  %y = ap.mul %product, %two : tensor<3x2xf32>
  func.return %y : tensor<3x2xf32>
}

// -----

// A shift cannot move across zero padding.
// CHECK-LABEL: @main
func.func @main(%x: tensor<1x8x1xf32>) -> tensor<1x8x1xf32> {
  %w = ap.constant(dense<1.0> : tensor<3x1x1xf32>) : tensor<3x1x1xf32>
  %one = ap.splat(1.0 : f32) : tensor<1x8x1xf32>
  %h = ap.mul %x, %x : tensor<1x8x1xf32>
  // CHECK: %shifted = ap.add %h, %one
  %shifted = ap.add %h, %one : tensor<1x8x1xf32>
  // CHECK-NEXT: ap.conv %shifted, %w
  %y = ap.conv %shifted, %w {strides = array<i64: 1>, dilations = array<i64: 1>, before = #shape.dims<1>, groups = 1} : tensor<1x8x1xf32>
  func.return %y : tensor<1x8x1xf32>
}

// -----

// A product that is also used unscaled keeps its weights.
// CHECK-LABEL: @main
func.func @main(%x: tensor<3x2xf32>) -> (tensor<3x2xf32>, tensor<3x2xf32>) {
  %w = ap.constant(dense<1.0> : tensor<2x2xf32>) : tensor<2x2xf32>
  %two = ap.splat(2.0 : f32) : tensor<3x2xf32>
  // CHECK: %product = ap.matmul %x, %w
  %product = ap.matmul %x, %w : tensor<3x2xf32>
  // CHECK-NEXT: ap.mul %product, %two
  %y = ap.mul %product, %two : tensor<3x2xf32>
  func.return %product, %y : tensor<3x2xf32>, tensor<3x2xf32>
}

// -----

// A shift of exact data stays in front, where taking away a large mean loses nothing.
// CHECK-LABEL: @main
func.func @main(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = ap.constant(dense<1.0> : tensor<2x2xf32>) : tensor<2x2xf32>
  %mean = ap.splat(1000.0 : f32) : tensor<3x2xf32>
  // CHECK: %centred = ap.sub %x, %mean
  %centred = ap.sub %x, %mean : tensor<3x2xf32>
  // CHECK-NEXT: ap.matmul %centred, %w
  %y = ap.matmul %centred, %w : tensor<3x2xf32>
  func.return %y : tensor<3x2xf32>
}

// -----

// Two layers with nothing between them become one, where that is less work.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[BOTH:.*]] = ap.constant(dense<8.000000e+00> : tensor<2x2xf32>)
// CHECK-NEXT: ap.matmul %x, %[[BOTH]]
// CHECK-NEXT: func.return
func.func @main(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %up = ap.constant(dense<1.0> : tensor<2x4xf32>) : tensor<2x4xf32>
  %down = ap.constant(dense<2.0> : tensor<4x2xf32>) : tensor<4x2xf32>
  %h = ap.matmul %x, %up : tensor<3x4xf32>
  %y = ap.matmul %h, %down : tensor<3x2xf32>
  func.return %y : tensor<3x2xf32>
}

// -----

// A sum over a layer's rows is taken before the layer.
// CHECK-LABEL: @main
// CHECK: %[[SUMS:.*]] = ap.reduce %x
// CHECK-NEXT: ap.matmul %[[SUMS]], %w : tensor<1x4xf32>
func.func @main(%x: tensor<30x2xf32>) -> tensor<1x4xf32> {
  %w = ap.constant(dense<1.0> : tensor<2x4xf32>) : tensor<2x4xf32>
  %h = ap.matmul %x, %w : tensor<30x4xf32>
  %y = ap.reduce %h {kind = "add", axes = array<i64: 0>} : tensor<1x4xf32>
  func.return %y : tensor<1x4xf32>
}
