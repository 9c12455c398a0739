// RUN: EACH_CASE -p ap-decompose | filecheck %s

// CHECK-LABEL: @main
func.func @main(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  // CHECK: %[[MOST:.*]] = ap.reduce %x {kind = "max", axes = array<i64: 1>}
  // CHECK: %[[SHIFT:.*]] = ap.max %[[MOST]]
  // CHECK-NEXT: ap.view %[[SHIFT]][i0, 0] : tensor<2x8xf32>
  // CHECK-NEXT: ap.sub
  // CHECK-NEXT: ap.splat(-6.400000e+01
  // CHECK-NEXT: ap.max
  // CHECK-NEXT: %[[POWERS:.*]] = ap.exp
  // CHECK-NEXT: ap.reduce %[[POWERS]] {kind = "add"
  // CHECK-NOT: pd_op
  %y = pd_op.softmax(%x) : tensor<2x8xf32>
  func.return %y : tensor<2x8xf32>
}

// -----

// A shape that is computed from another costs nothing at run time.
// CHECK-LABEL: @main
shape.SymbolicDim @S0
func.func @main(%like: tensor<?xf32, #shape.dims<S0>>, %x: tensor<1xf32>) -> tensor<?xf32, #shape.dims<S0>> {
  %sizes = pd_op.shape64(%like) : tensor<1xi64>
  // CHECK-NEXT: %y = ap.view %x[0] : tensor<?xf32, #shape.dims<S0>>
  %y = pd_op.expand(%x, %sizes) : tensor<?xf32, #shape.dims<S0>>
  // CHECK-NEXT: func.return %y
  func.return %y : tensor<?xf32, #shape.dims<S0>>
}

// -----

// CHECK: pd_op.relu (%y) is declared as tensor<4xf32>, but decomposes to tensor<3xf32>
func.func @main(%x: tensor<3xf32>) -> tensor<4xf32> {
  %y = pd_op.relu(%x) : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// -----

// CHECK: a tensor of rank 1 has no axis 2
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = pd_op.softmax(%x) {axis = 2} : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
