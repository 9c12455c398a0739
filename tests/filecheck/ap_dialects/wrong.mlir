// RUN: EACH_CASE -p ap-infer-shapes | filecheck %s
// RUN: EACH_CASE -p 'ap-decompose{target=cpuu}' | filecheck %s --check-prefix TARGET

// CHECK: wrong.mlir:6:8: pd_op.softmax (%y): there is no attribute axes; did you mean axis?
func.func @main(%x: tensor<4x3xf32>) -> tensor<4x3xf32> {
  %y = pd_op.softmax(%x) {axes = 0} : tensor<4x3xf32>
  func.return %y : tensor<4x3xf32>
}

// -----

// CHECK: pd_op.matmul (%y) is declared as tensor<4x7xf32>, but gives tensor<4x6xf32>
// TARGET: there is no target cpuu; did you mean cpu?
func.func @main(%x: tensor<4x3xf32>, %w: tensor<3x6xf32>) -> tensor<4x7xf32> {
  %y = pd_op.matmul(%x, %w) : tensor<4x7xf32>
  func.return %y : tensor<4x7xf32>
}

// -----

// CHECK: shape.tie_shape: there is no symbol S00; did you mean S0?
shape.SymbolicDim @S0
func.func @main(%y: tensor<?xf32>) {
  shape.tie_shape %y [S00]
  func.return
}

// -----

// CHECK: func.func @main: there is no symbol S7
func.func private @main(tensor<?xf32, #shape.dims<S7 + bogus>>)

// -----

// CHECK: kernel.prefetch: there is no attribute locality
func.func @main(%buffer: memref<?xf32>, %at: index) {
  kernel.prefetch %buffer[%at] {locality = 3} : memref<?xf32>
  func.return
}

// -----

// CHECK: index.add (%sum): there is no attribute wraps
func.func @main(%at: index) {
  %sum = index.add %at, %at {wraps}
  func.return
}

// -----

// A name that starts with a dialect's is anyone's to add, and a `?` is refined.
// CHECK: pd_op.relu(%x) {mine.note} : tensor<4x3xf32>
func.func @main(%x: tensor<4x3xf32>) -> tensor<?x3xf32> {
  %y = pd_op.relu(%x) {mine.note} : tensor<?x3xf32>
  func.return %y : tensor<?x3xf32>
}
