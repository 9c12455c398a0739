// RUN: ROUND_TRIP

shape.SymbolicDim @S1 found
shape.SymbolicDim @V2 found
// CHECK:      shape.SymbolicDim @S1 found
// CHECK-NEXT: shape.SymbolicDim @V2 found

func.func @main(%c: tensor<i1>, %n: tensor<2xi64>, %x: tensor<1x4xf32>) {
  ap.find %n as [S1, V2]
  // CHECK: ap.find %n as [S1, V2]

  %either = ap.if %c (%a = %x) {
    shape.require S1 at_least 2 for "a branch"
    ap.yield %a
  } else (%b = %x) {
    %twice = ap.concat %b, %b {axis = 0} : tensor<2x4xf32>
    ap.yield %twice
  } : tensor<?x4xf32, #shape.dims<S3, 4>>
  // CHECK-NEXT: %either = ap.if %c (%a = %x) {
  // CHECK-NEXT:   shape.require S1 at_least 2 for "a branch"
  // CHECK-NEXT:   ap.yield %a
  // CHECK-NEXT: } else (%b = %x) {
  // CHECK:      } : tensor<?x4xf32, #shape.dims<S3, 4>>

  %rows = ap.for counting S4 to S1 (%head = %x : tensor<?x4xf32, #shape.dims<S4 + 1, 4>>, %row = %x) {
    %longer = ap.append %head, %row : tensor<?x4xf32, #shape.dims<S4 + 2, 4>>
    ap.yield %longer
  } : tensor<?x4xf32, #shape.dims<S1 + 1, 4>>
  // CHECK-NEXT: %rows = ap.for counting S4 to S1 (%head = %x : tensor<?x4xf32, #shape.dims<S4 + 1, 4>>, %row = %x) {
  // CHECK-NEXT:   %longer = ap.append %head, %row : tensor<?x4xf32, #shape.dims<S4 + 2, 4>>

  ap.while %c counting S5 to S6 (%again = %c) {
    ap.yield %again
  }
  // CHECK:      ap.while %c counting S5 to S6 (%again = %c) {
  // CHECK-NEXT:   ap.yield %again
  // CHECK-NEXT: }
  func.return
}
