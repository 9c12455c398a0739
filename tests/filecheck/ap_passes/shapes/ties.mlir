// RUN: EACH_CASE -p ap-infer-shapes,ap-decompose,ap-simplify | filecheck %s

// Tied sizes need no broadcast and no check. Unused symbols go, and the rest are renumbered.
// CHECK-LABEL: builtin.module
// CHECK-NEXT: shape.SymbolicDim @S0 named "rows"
// CHECK-NEXT: @main(%a: tensor<?x8xf32, #shape.dims<S0, 8>>, %b: tensor<?x8xf32, #shape.dims<S0, 8>>)
// CHECK-NEXT: ap.add %a, %b
shape.SymbolicDim @S3
shape.SymbolicDim @S7 named "rows"
shape.SymbolicDim @C8
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %columns = shape.dim %a[1]
  shape.tie_shape %a [S7, C8]
  shape.tie_shape %b [S7, %columns]
  %c = pd_op.add(%a, %b) : tensor<?x?xf32>
  func.return %c : tensor<?x?xf32>
}

// -----

// Equal products with a factor in common merge the rest, and so this reshape goes.
// CHECK-LABEL: builtin.module
// CHECK-NOT: equals
// CHECK: @main
// CHECK-NEXT: func.return %a
func.func @main(%a: tensor<?x4xf32>, %b: tensor<?x4xf32>) -> tensor<?x?xf32> {
  %sizes = pd_op.shape64(%b) : tensor<2xi64>
  %c = pd_op.reshape(%a, %sizes) : tensor<?x?xf32>
  func.return %c : tensor<?x?xf32>
}

// -----

// Facts reach primitives too: a size that is not 1 is never stretched.
// CHECK-LABEL: builtin.module
// CHECK: shape.require varies(S0) equals 1 for "the declaration of S0"
// CHECK: @main
// CHECK-NEXT: func.return %x
shape.SymbolicDim @S0 not_one
shape.SymbolicDim @S1
shape.require S0 broadcasts_with S1
!joint = tensor<?xf32, #shape.dims<broadcast(S0, S1)>>
func.func @main(%x: tensor<?xf32, #shape.dims<S0>>, %y: tensor<?xf32, #shape.dims<S1>>) -> !joint {
  %wide = ap.view %x[i0 * varies(S0)] : !joint
  func.return %wide : !joint
}

// -----

// What follows from two equal products is not checked again.
// CHECK-LABEL: builtin.module
// CHECK: shape.tie_product_equal [S0, S1] equals [S2, 4] for "first"
// CHECK-NEXT: shape.tie_product_equal [S2, 4] equals [S3, S3] for "second"
// CHECK-NEXT: @main
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?xf32>, %c: tensor<?xf32>) -> tensor<?x?xf32> {
  %rows = shape.dim %a[0]
  %columns = shape.dim %a[1]
  %quads = shape.dim %b[0]
  %side = shape.dim %c[0]
  shape.tie_product_equal [%rows, %columns] equals [%quads, 4] for "first"
  shape.tie_product_equal [%quads, 4] equals [%side, %side] for "second"
  shape.tie_product_equal [%rows, %columns, 2] equals [2, %side, %side] for "third"
  func.return %a : tensor<?x?xf32>
}

// -----

// A symbol that no input has takes the size that it is tied to.
// CHECK-LABEL: builtin.module
// CHECK: shape.require 2 * S0 at_least 6
shape.SymbolicDim @S0 at_least 6
func.func @main(%a: tensor<?xf32>) -> tensor<?xf32> {
  %axis = pd_op.full_int_array() {value = [0]} : tensor<1xi64>
  %twice = pd_op.concat([%a, %a], %axis) : tensor<?xf32>
  shape.tie_shape %twice [S0]
  func.return %twice : tensor<?xf32>
}

// -----

// A contradiction names both ops.
// CHECK: second: the sizes 3 and 4 differ, given that S0 is 3 for first
func.func @main(%x: tensor<2x?xf32>, %u: tensor<3x2xf32>, %v: tensor<4x2xf32>) -> tensor<2x2xf32> {
  %a = pd_op.matmul(%x, %u) : tensor<2x2xf32> loc("first")
  %b = pd_op.matmul(%x, %v) : tensor<2x2xf32> loc("second")
  func.return %b : tensor<2x2xf32>
}

// -----

// CHECK: no input has S0 as one of its sizes
shape.SymbolicDim @S0
func.func @main(%x: tensor<?xf32, #shape.dims<2 * S0>>) -> tensor<?xf32, #shape.dims<2 * S0>> {
  func.return %x : tensor<?xf32, #shape.dims<2 * S0>>
}
