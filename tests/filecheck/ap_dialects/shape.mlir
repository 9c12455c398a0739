// RUN: ROUND_TRIP

// CHECK: shape.SymbolicDim @S0
shape.SymbolicDim @S0
// CHECK-NEXT: shape.SymbolicDim @S1 at_least 2
shape.SymbolicDim @S1 at_least 2
// CHECK-NEXT: shape.require S0 mod 32 equals 0 for "reshape"
shape.require S0 mod 32 equals 0 for "reshape"
// CHECK-NEXT: shape.require S0 broadcasts_with S1 for "add"
shape.require S0 broadcasts_with S1 for "add"

// Expressions are read into their canonical form.
// CHECK-NEXT: #shape.dims<S0 * S0 - 1, (S1 + 3) floordiv 4, S0, broadcast(S0, S1)>
func.func private @sizes(tensor<?x?x?x?xf32, #shape.dims<(S0 + 1) * (S0 - 1), ((S1 + 1) floordiv 2 + 1) floordiv 2, min(S0, S0 + 1), broadcast(S1, 1, S0, S1)>>)

// CHECK-NEXT: shape.SymbolicDim @C8
shape.SymbolicDim @C8
// CHECK-NEXT: shape.SymbolicDim @S2 = S0 + 8 at_least 9 not_one named "width"
shape.SymbolicDim @S2 = S0 + C8 at_least 9 not_one named "width"
// CHECK-NEXT: shape.tie_product_equal [S0, S1] equals [S2, 4] for "reshape"
shape.tie_product_equal [S0, S1] equals [S2, 4] for "reshape"

func.func @ties(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) {
  // CHECK: %rows = shape.dim %x[0]
  %rows = shape.dim %x[0]
  // CHECK-NEXT: shape.tie_shape %y [2 * %rows, S1]
  shape.tie_shape %y [%rows + %rows, S1]
  // CHECK-NEXT: shape.tie_product_equal [%rows, S1] equals [12]
  shape.tie_product_equal [%rows, S1] equals [12]
  func.return
}
