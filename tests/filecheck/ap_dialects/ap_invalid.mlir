// RUN: EACH_CASE | filecheck %s

// CHECK: the result must be float32 [4]
func.func @no_implicit_broadcast(%x: tensor<3xf32>, %y: tensor<4xf32>) {
  %z = ap.add %x, %y : tensor<3xf32>
  func.return
}

// -----

// CHECK: ap.exp does not take int64
func.func @element_kind(%x: tensor<3xi64>) {
  %y = ap.exp %x : tensor<3xi64>
  func.return
}

// -----

// CHECK: the inner sizes S0 and 4 differ
func.func @inner_sizes(%x: tensor<2x?xf32, #shape.dims<2, S0>>, %w: tensor<4x2xf32>) {
  %y = ap.matmul %x, %w : tensor<2x2xf32>
  func.return
}

// -----

// CHECK: there is no coordinate i1
func.func @coordinate(%x: tensor<3xf32>) {
  %y = ap.view %x[i1] : tensor<3xf32>
  func.return
}

// -----

// CHECK: expected ascending axes in range
func.func @axes(%x: tensor<3xf32>) {
  %y = ap.reduce %x {kind = "add", axes = array<i64: 1>} : tensor<3xf32>
  func.return
}

// -----

// CHECK: expected an index.program of 2 coordinates
func.func @program_rank(%x: tensor<2x2xf32>) {
  %at = index.program(%i) {
    index.yield %i
  }
  %y = ap.load %at, %x : tensor<2x2xf32>
  func.return
}

// -----

// CHECK: has dimensions with no symbols: run ap-infer-shapes
func.func @untied(%x: tensor<?xf32>) {
  %y = ap.exp %x : tensor<?xf32>
  func.return
}

// -----

// CHECK: expected a row of bounds for each row of keys
func.func @other_rows(%bounds: tensor<2x3xf32>, %keys: tensor<3x3xf32>) {
  %y = ap.search %bounds, %keys {right = false} : tensor<3x3xi64>
  func.return
}

// -----

// CHECK: 3 elements have no first 4
func.func @too_many(%x: tensor<3xf32>) {
  %y = ap.sort %x {axis = 0, descending = false} : tensor<4xi64>
  func.return
}

// -----

// CHECK: a scan by logaddexp does not take int32
func.func @scan_kind(%x: tensor<3xi32>) {
  %y = ap.scan %x {axis = 0, kind = "logaddexp"} : tensor<3xi32>
  func.return
}

// -----

// CHECK: expected a slice of updates for each position
func.func @updates(%x: tensor<3xf32>, %at: tensor<2xi64>) {
  %y = ap.scatter %x, %at, %x {axis = 0, kind = "add"} : tensor<3xf32>
  func.return
}
