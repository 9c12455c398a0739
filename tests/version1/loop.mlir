// Adds 1 to x, n times. It gives the sum without a first axis of size 1, and the elements above 3.
// With a negative n it never ends.
builtin.module {
  shape.SymbolicDim @S0
  shape.SymbolicDim @S1 found
  shape.SymbolicDim @S2 found
  shape.SymbolicDim @S3 found
  func.func @main(%x: tensor<?x3xf32, #shape.dims<S0, 3>>, %n: tensor<i64>)
      -> (tensor<?x3xf32, #shape.dims<S0, 3>>, tensor<?xf32, #shape.dims<S3>>)
      attributes {ap.inputs = ["x", "n"], ap.outputs = ["sum", "large"], ap.squeezed = [array<i64: 0>, array<i64>]} {
    %zero = pd_op.full() {dtype = "int64"} : tensor<i64>
    %starts = pd_op.not_equal(%zero, %n) : tensor<i1>
    %done, %sum = ap.while %starts counting S1 to S2 (%i = %zero : tensor<i64>, %y = %x : tensor<?x3xf32, #shape.dims<S0, 3>>, %last = %n) {
      %j = pd_op.increment(%i) : tensor<i64>
      %one = pd_op.full() {value = 1.0 : f64} : tensor<f32>
      %z = pd_op.add(%y, %one) : tensor<?x3xf32, #shape.dims<S0, 3>>
      %again = pd_op.not_equal(%j, %last) : tensor<i1>
      ap.yield %again, %j, %z
    } : tensor<i64>, tensor<?x3xf32, #shape.dims<S0, 3>>
    %three = pd_op.full() {value = 3.0 : f64} : tensor<f32>
    %above = pd_op.greater_than(%sum, %three) : tensor<?x3xi1, #shape.dims<S0, 3>>
    %large = pd_op.masked_select(%sum, %above) {found = #shape.dims<S3>} : tensor<?xf32, #shape.dims<S3>>
    func.return %sum, %large : tensor<?x3xf32, #shape.dims<S0, 3>>, tensor<?xf32, #shape.dims<S3>>
  }
}
