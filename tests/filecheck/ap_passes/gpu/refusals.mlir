// RUN: EACH_CASE -p 'ap-gpu{keep=softmax}' | filecheck %s
// RUN: EACH_CASE -p 'ap-gpu{precision=int8}' | filecheck %s --check-prefix PRECISION
// RUN: EACH_CASE -p ap-cpu,ap-gpu | filecheck %s --check-prefix CPU
// RUN: EACH_CASE -p ap-gpu-to-llvm | filecheck %s --check-prefix EARLY

// PRECISION: the precision int8 is not one of float32, tf32, float16, bfloat16
// CPU: ap-gpu cannot take kernels that are for a CPU
// EARLY: the module has no GPU kernels: run ap-gpu

// CHECK: ap.scan has no GPU schedule
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = ap.scan %x {kind = "add", axis = 0} : tensor<8xf32>
  func.return %y : tensor<8xf32>
}

// -----

// CHECK: ap.sort has no GPU schedule
func.func @main(%x: tensor<8xf32>) -> tensor<8xi64> {
  %y = ap.sort %x {axis = 0, descending = false} : tensor<8xi64>
  func.return %y : tensor<8xi64>
}

// -----

// CHECK: ap.scatter has no GPU schedule
func.func @main(%x: tensor<8xf32>, %at: tensor<8xi64>) -> tensor<8xf32> {
  %y = ap.scatter %x, %at, %x {kind = "add", axis = 0} : tensor<8xf32>
  func.return %y : tensor<8xf32>
}

// -----

// CHECK: pd_op.softmax has no GPU schedule
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = pd_op.softmax(%x) {axis = 0} : tensor<8xf32>
  func.return %y : tensor<8xf32>
}

// -----

// CHECK: pd_op.masked_select (%y): ap.find has no GPU schedule
shape.SymbolicDim @S0 found
func.func @main(%x: tensor<8xf32>, %mask: tensor<8xi1>) -> tensor<?xf32, #shape.dims<S0>> {
  %y = pd_op.masked_select(%x, %mask) {found = #shape.dims<S0>} : tensor<?xf32, #shape.dims<S0>>
  func.return %y : tensor<?xf32, #shape.dims<S0>>
}

// -----

// The loop is named, and not the fusions that make its first values.
// CHECK: ap.while has no GPU schedule
shape.SymbolicDim @S0 found
shape.SymbolicDim @S1 found
func.func @main(%n: tensor<i64>) -> tensor<i64> {
  %zero = pd_op.full() {dtype = "int64"} : tensor<i64>
  %starts = pd_op.not_equal(%zero, %n) : tensor<i1>
  %done = ap.while %starts counting S0 to S1 (%i = %zero : tensor<i64>, %last = %n) {
    %j = pd_op.increment(%i) : tensor<i64>
    %again = pd_op.not_equal(%j, %last) : tensor<i1>
    ap.yield %again, %j
  } : tensor<i64>
  func.return %done : tensor<i64>
}
