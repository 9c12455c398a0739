// RUN: xdsl-opt %s -p 'ap-infer-shapes{dims="x=batch,3,9,width","mask=batch,?"}' | filecheck %s
// RUN: EACH_CASE -p 'ap-infer-shapes,ap-infer-shapes{dims="x=?,3,2,?"}' | filecheck %s --check-prefix SMALL

// CHECK: shape.SymbolicDim @S0 named "batch"
// CHECK-NEXT: shape.SymbolicDim @S1 at_least 3 named "width"
// CHECK: %x: tensor<?x3x9x?xf32, #shape.dims<S0, 3, 9, S1>>, %mask: tensor<?x?xf32, #shape.dims<S0, S2>>
// SMALL: the option dims 'x=?,3,2,?': the sizes S1 and 2 differ, given that S1 is at least 3 for conv
func.func @main(%x: tensor<?x3x?x?xf32>, %mask: tensor<?x?xf32>, %w: tensor<4x3x3x3xf32>) -> tensor<?x?x?x?xf32>
    attributes {ap.inputs = ["x", "mask", "w"]} {
  %y = pd_op.conv2d(%x, %w) : tensor<?x?x?x?xf32> loc("conv")
  func.return %y : tensor<?x?x?x?xf32>
}
