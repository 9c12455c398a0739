// RUN: EACH_CASE -p ap-infer-shapes | filecheck %s

// Windows give expressions, and what cannot be proved becomes a condition.
// CHECK: shape.SymbolicDim @S1 at_least 3
// CHECK: shape.require S1 at_least 3
func.func @main(%x: tensor<?x3x?x8xf32>, %w: tensor<4x3x3x3xf32>) -> tensor<?x?x?x?xf32> {
  // CHECK: pd_op.conv2d{{.*}} : tensor<?x4x?x3xf32, #shape.dims<S0, 4, (S1 + 1) floordiv 2 - 1, 3>>
  %y = pd_op.conv2d(%x, %w) {strides = [2, 2]} : tensor<?x?x?x?xf32>
  func.return %y : tensor<?x?x?x?xf32>
}

// -----

// Sizes that must be equal become one symbol.
// CHECK: @main(%a: tensor<?x?xf32, #shape.dims<S0, S1>>, %b: tensor<?x2xf32, #shape.dims<S1, 2>>)
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x2xf32>) -> tensor<?x?xf32> {
  %c = pd_op.matmul(%a, %b) : tensor<?x?xf32>
  func.return %c : tensor<?x?xf32>
}

// -----

// Sizes that meet in a broadcast do not, since either may be 1.
// CHECK: shape.require S0 broadcasts_with S1
func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  // CHECK: pd_op.add(%a, %b) : tensor<?xf32, #shape.dims<broadcast(S0, S1)>>
  %c = pd_op.add(%a, %b) : tensor<?xf32>
  func.return %c : tensor<?xf32>
}

// -----

// The contents of a shape tensor are followed.
func.func @main(%like: tensor<?x3xf32>, %x: tensor<1x1xf32>) -> tensor<?x?xf32> {
  %sizes = pd_op.shape64(%like) : tensor<2xi64>
  // CHECK: pd_op.expand(%x, %sizes) : tensor<?x3xf32, #shape.dims<S0, 3>>
  %y = pd_op.expand(%x, %sizes) : tensor<?x?xf32>
  func.return %y : tensor<?x?xf32>
}

// -----

// CHECK: the sizes 3 and 4 differ
func.func @main(%a: tensor<2x3xf32>, %b: tensor<4x2xf32>) -> tensor<2x2xf32> {
  %c = pd_op.matmul(%a, %b) : tensor<2x2xf32>
  func.return %c : tensor<2x2xf32>
}
