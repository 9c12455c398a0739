// RUN: EACH_CASE -p ap-infer-shapes,ap-decompose,ap-widen-broadcasts | filecheck %s

// The broadcast that may happen moves in front of the product, whose epilogue can then be the sum.
// CHECK-LABEL: @main
// CHECK: %[[WIDE:.*]] = ap.view %x[i0 * varies(S0), i1]
// CHECK-NEXT: %[[PRODUCT:.*]] = ap.matmul %[[WIDE]], %w : tensor<?x4xf32, #shape.dims<broadcast(S0, S1), 4>>
// CHECK: ap.add %[[PRODUCT]],
func.func @main(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>, %skip: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %product = pd_op.matmul(%x, %w) : tensor<?x4xf32>
  %y = pd_op.add(%product, %skip) : tensor<?x4xf32>
  func.return %y : tensor<?x4xf32>
}

// -----

// A value that is also needed at its own size stays at that size.
// CHECK-LABEL: @main
// CHECK-NEXT: %product = ap.matmul %x, %w : tensor<?x4xf32, #shape.dims<S0, 4>>
// CHECK-NEXT: ap.view %product[i0 * varies(S0), i1]
func.func @main(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>, %skip: tensor<?x4xf32>) -> (tensor<?x4xf32>, tensor<?x4xf32>) {
  %product = pd_op.matmul(%x, %w) : tensor<?x4xf32>
  %y = pd_op.add(%product, %skip) : tensor<?x4xf32>
  func.return %product, %y : tensor<?x4xf32>, tensor<?x4xf32>
}

// -----

// A size that is only found after the producer cannot be the producer's.
// CHECK-LABEL: @main
// CHECK: ap.exp %x : tensor<?xf32, #shape.dims<S0>>
// CHECK: ap.find
func.func @main(%x: tensor<?xf32>, %mask: tensor<9xi1>, %y: tensor<9xf32>) -> tensor<?xf32> {
  %early = pd_op.exp(%x) : tensor<?xf32>
  %late = pd_op.masked_select(%y, %mask) : tensor<?xf32>
  %sum = pd_op.add(%early, %late) : tensor<?xf32>
  func.return %sum : tensor<?xf32>
}
