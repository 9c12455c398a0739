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
