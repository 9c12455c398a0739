// RUN: EACH_CASE -p ap-infer-shapes,ap-simplify | filecheck %s

// What does not change is hoisted, constants sink, an unused carried value goes, and the concat
// becomes an append.
shape.SymbolicDim @S0
shape.SymbolicDim @S1
shape.SymbolicDim @S2
func.func @main(%x: tensor<1x4xf32>) -> tensor<?x4xf32, #shape.dims<S0, 4>> {
  %two = ap.splat(2.0 : f32) : tensor<1x4xf32>
  %go = ap.splat(true) : tensor<i1>
  %rows, %unused = ap.while %go counting S1 to S2 (
      %head = %x : tensor<?x4xf32, #shape.dims<S1 + 1, 4>>, %idle = %x : tensor<1x4xf32>, %in = %x, %factor = %two) {
    %same = ap.exp %in : tensor<1x4xf32>
    %last = ap.view %head[S1, i1] : tensor<1x4xf32>
    %scaled = ap.mul %last, %factor : tensor<1x4xf32>
    %row = ap.add %scaled, %same : tensor<1x4xf32>
    %longer = ap.concat %head, %row {axis = 0} : tensor<?x4xf32, #shape.dims<S1 + 2, 4>>
    %next = ap.sqrt %idle : tensor<1x4xf32>
    %first = ap.view %row[0, 0] : tensor<f32>
    %limit = ap.splat(99.0 : f32) : tensor<f32>
    %again = ap.less %first, %limit : tensor<i1>
    ap.yield %again, %longer, %next
  } : tensor<?x4xf32, #shape.dims<S0, 4>>, tensor<1x4xf32>
  func.return %rows : tensor<?x4xf32, #shape.dims<S0, 4>>
}
// CHECK:      %[[SAME:.*]] = ap.exp %x
// CHECK-NEXT: %{{\w+}} = ap.while %go counting S1 to S2 (%[[HEAD:\w+]] = %x : {{.*}}, %{{\w+}} = %[[SAME]]) {
// CHECK-NEXT:   ap.splat(2.0
// CHECK-NOT:    ap.sqrt
// CHECK:        ap.append %[[HEAD]], %row

// -----

// A condition of the body is not checked unless it runs, so nothing that might need it moves.
shape.SymbolicDim @S0
shape.SymbolicDim @S1
shape.SymbolicDim @S2
func.func @main(%x: tensor<?xf32, #shape.dims<S0>>, %n: tensor<i64>, %start: tensor<f32>) -> tensor<f32> {
  ap.find %n as [S1]
  %sum = ap.for counting S2 to S1 (%total = %start : tensor<f32>, %in = %x) {
    shape.require S0 at_least 4 for "the fourth"
    %fourth = ap.view %in[3] : tensor<f32>
    %term = ap.exp %fourth : tensor<f32>
    %more = ap.add %total, %term : tensor<f32>
    ap.yield %more
  } : tensor<f32>
  func.return %sum : tensor<f32>
}
// CHECK:      shape.SymbolicDim @S0{{$}}
// CHECK:      ap.for
// CHECK-NEXT:   shape.require S0 at_least 4 for "the fourth"
// CHECK:        ap.exp

// -----

// A branch that the shapes decide is inlined, and its result's size is known again.
shape.SymbolicDim @S0
func.func @main(%x: tensor<3xf32>) -> tensor<?xf32, #shape.dims<S0>> {
  %never = ap.splat(false) : tensor<i1>
  %y = ap.if %never (%a = %x) {
    %twice = ap.concat %a, %a {axis = 0} : tensor<6xf32>
    ap.yield %twice
  } else (%b = %x) {
    %powers = ap.exp %b : tensor<3xf32>
    ap.yield %powers
  } : tensor<?xf32, #shape.dims<S0>>
  func.return %y : tensor<?xf32, #shape.dims<S0>>
}
// CHECK:      func.func @main(%x: tensor<3xf32>) -> tensor<3xf32>
// CHECK-NEXT:   ap.exp %x
// CHECK-NEXT:   func.return

// -----

// A loop that never runs goes, although its body could not take this input.
shape.SymbolicDim @S0
shape.SymbolicDim @S1
func.func @main(%x: tensor<1xf32>) -> tensor<?xf32, #shape.dims<S1 + 1>> {
  %never = ap.splat(false) : tensor<i1>
  %y = ap.while %never counting S0 to S1 (%a = %x : tensor<?xf32, #shape.dims<S0 + 1>>, %go = %never) {
    shape.require 1 at_least S0 + 2
    %twice = ap.concat %a, %a {axis = 0} : tensor<?xf32, #shape.dims<2 * S0 + 2>>
    ap.yield %go, %twice
  } : tensor<?xf32, #shape.dims<S1 + 1>>
  func.return %y : tensor<?xf32, #shape.dims<S1 + 1>>
}
// CHECK:      func.func @main(%x: tensor<1xf32>) -> tensor<1xf32>
// CHECK-NEXT:   func.return %x
