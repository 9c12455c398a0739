// RUN: EACH_CASE -p ap-fold-affine | filecheck %s

// 2 * ((relu(h) + 1) @ w) becomes relu(h) @ (2 * w) + b, since a trained layer has rounded h.
// CHECK-LABEL: @main
// CHECK: %relu = ap.max %h, %zero
// CHECK-NEXT: %[[W:.*]] = ap.constant(dense<{{\[}}[2.0002{{.*}}, 6.0002{{.*}}], [1.40002{{.*}}, 1.80002{{.*}}]]>
// CHECK-NEXT: ap.matmul %relu, %[[W]]
// CHECK-NEXT: ap.constant(dense<[1.6{{.*}}, 2.{{.*}}]>
// CHECK-NEXT: ap.view
// CHECK-NEXT: ap.add
// CHECK-NEXT: func.return
func.func @main(%x: tensor<3x3xf32>) -> tensor<3x2xf32> {
  %v = ap.constant(dense<[[0.10001, 0.30001], [0.70001, 0.90001], [1.10001, 1.30001]]> : tensor<3x2xf32>) : tensor<3x2xf32>
  %w = ap.constant(dense<[[0.10001, 0.30001], [0.70001, 0.90001]]> : tensor<2x2xf32>) : tensor<2x2xf32>
  %zero = ap.splat(0.0 : f32) : tensor<3x2xf32>
  %one = ap.splat(1.0 : f32) : tensor<3x2xf32>
  %two = ap.splat(2.0 : f32) : tensor<3x2xf32>
  %h = ap.matmul %x, %v : tensor<3x2xf32>
  %relu = ap.max %h, %zero : tensor<3x2xf32>
  %shifted = ap.add %relu, %one : tensor<3x2xf32>
  %product = ap.matmul %shifted, %w : tensor<3x2xf32>
  %y = ap.mul %product, %two : tensor<3x2xf32>
  func.return %y : tensor<3x2xf32>
}

// -----

// A shift cannot move across zero padding.
// CHECK-LABEL: @main
func.func @main(%x: tensor<1x8x1xf32>) -> tensor<1x8x1xf32> {
  %w = ap.constant(dense<[[[0.10001]], [[0.30001]], [[0.70001]]]> : tensor<3x1x1xf32>) : tensor<3x1x1xf32>
  %zero = ap.splat(0.0 : f32) : tensor<1x8x1xf32>
  %one = ap.splat(1.0 : f32) : tensor<1x8x1xf32>
  %h = ap.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, before = #shape.dims<1>, groups = 1} : tensor<1x8x1xf32>
  %relu = ap.max %h, %zero : tensor<1x8x1xf32>
  // CHECK: %shifted = ap.add %relu, %one
  %shifted = ap.add %relu, %one : tensor<1x8x1xf32>
  // CHECK-NEXT: ap.conv %shifted, %w
  %y = ap.conv %shifted, %w {strides = array<i64: 1>, dilations = array<i64: 1>, before = #shape.dims<1>, groups = 1} : tensor<1x8x1xf32>
  func.return %y : tensor<1x8x1xf32>
}

// -----

// A product that is also used unscaled keeps its weights, but its rounding hides a reciprocal's.
// CHECK-LABEL: @main
func.func @main(%x: tensor<3x3xf32>) -> (tensor<3x2xf32>, tensor<3x2xf32>) {
  %w = ap.constant(dense<[[0.10001, 0.30001], [0.70001, 0.90001], [1.10001, 1.30001]]> : tensor<3x2xf32>) : tensor<3x2xf32>
  %five = ap.splat(5.0 : f32) : tensor<3x2xf32>
  // CHECK: %product = ap.matmul %x, %w
  %product = ap.matmul %x, %w : tensor<3x2xf32>
  // CHECK-NEXT: %[[FIFTH:.*]] = ap.splat(2.000000e-01
  // CHECK-NEXT: ap.mul %product, %[[FIFTH]]
  %y = ap.div %product, %five : tensor<3x2xf32>
  func.return %product, %y : tensor<3x2xf32>, tensor<3x2xf32>
}

// -----

// A shift of data that may be exact stays in front, where taking away a large mean loses nothing.
// CHECK-LABEL: @main
func.func @main(%end: tensor<3x2xf32>, %start: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = ap.constant(dense<[[0.10001, 0.30001], [0.70001, 0.90001]]> : tensor<2x2xf32>) : tensor<2x2xf32>
  %mean = ap.splat(1000.0 : f32) : tensor<3x2xf32>
  %x = ap.sub %end, %start : tensor<3x2xf32>
  // CHECK: %centred = ap.sub %x, %mean
  %centred = ap.sub %x, %mean : tensor<3x2xf32>
  // CHECK-NEXT: ap.matmul %centred, %w
  %y = ap.matmul %centred, %w : tensor<3x2xf32>
  func.return %y : tensor<3x2xf32>
}

// -----

// Hand-made weights may give an exact count, so they and the division stay.
// CHECK-LABEL: @main
func.func @main(%x: tensor<3x49xf32>) -> tensor<3x1xf32> {
  %ones = ap.constant(dense<1.0> : tensor<49x1xf32>) : tensor<49x1xf32>
  %all = ap.splat(49.0 : f32) : tensor<3x1xf32>
  // CHECK: %count = ap.matmul %x, %ones
  %count = ap.matmul %x, %ones : tensor<3x1xf32>
  // CHECK-NEXT: ap.div %count, %all
  %y = ap.div %count, %all : tensor<3x1xf32>
  func.return %y : tensor<3x1xf32>
}

// -----

// A shift that is taken away again is there to round.
// CHECK-LABEL: @main
func.func @main(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = ap.constant(dense<[[0.10001, 0.30001], [0.70001, 0.90001]]> : tensor<2x2xf32>) : tensor<2x2xf32>
  %large = ap.splat(12582912.0 : f32) : tensor<3x2xf32>
  %h = ap.matmul %x, %w : tensor<3x2xf32>
  // CHECK: %raised = ap.add %h, %large
  %raised = ap.add %h, %large : tensor<3x2xf32>
  // CHECK-NEXT: ap.sub %raised, %large
  %y = ap.sub %raised, %large : tensor<3x2xf32>
  func.return %y : tensor<3x2xf32>
}

// -----

// Two layers with nothing between them become one, where that is less work.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[BOTH:.*]] = ap.constant({{.*}}) : tensor<2x1xf32>
// CHECK-NEXT: ap.matmul %x, %[[BOTH]]
// CHECK-NEXT: func.return
func.func @main(%x: tensor<3x2xf32>) -> tensor<3x1xf32> {
  %up = ap.constant(dense<[[0.10001, 0.30001], [0.70001, 0.90001]]> : tensor<2x2xf32>) : tensor<2x2xf32>
  %down = ap.constant(dense<[[1.10001], [1.30001]]> : tensor<2x1xf32>) : tensor<2x1xf32>
  %h = ap.matmul %x, %up : tensor<3x2xf32>
  %y = ap.matmul %h, %down : tensor<3x1xf32>
  func.return %y : tensor<3x1xf32>
}

// -----

// A sum over a layer's rows is taken before the layer.
// CHECK-LABEL: @main
// CHECK: %[[SUMS:.*]] = ap.reduce %x
// CHECK-NEXT: ap.matmul %[[SUMS]], %w : tensor<1x2xf32>
func.func @main(%x: tensor<30x2xf32>) -> tensor<1x2xf32> {
  %w = ap.constant(dense<[[0.10001, 0.30001], [0.70001, 0.90001]]> : tensor<2x2xf32>) : tensor<2x2xf32>
  %h = ap.matmul %x, %w : tensor<30x2xf32>
  %y = ap.reduce %h {kind = "add", axes = array<i64: 0>} : tensor<1x2xf32>
  func.return %y : tensor<1x2xf32>
}
