// RUN: ROUND_TRIP

shape.SymbolicDim @S0
func.func @data(%x: tensor<?x4xf32, #shape.dims<S0, 4>>, %at: tensor<2xi64>) {
  // CHECK: ap.constant(dense<[1, 2]> : tensor<2xi64>) : tensor<2xi64>
  %small = ap.constant(dense<[1, 2]> : tensor<2xi64>) : tensor<2xi64>
  // CHECK-NEXT: ap.constant(#ap.file<"weights.bin", 64>) : tensor<8x4xf32>
  %large = ap.constant(#ap.file<"weights.bin", 64>) : tensor<8x4xf32>
  // CHECK-NEXT: ap.splat(5.000000e-01 : f32) : tensor<?xf32, #shape.dims<S0>>
  %half = ap.splat(0.5 : f32) : tensor<?xf32, #shape.dims<S0>>
  // CHECK-NEXT: ap.iota 4 * i0 + i1 : tensor<3x4xi64>
  %count = ap.iota i1 + i0 * 4 : tensor<3x4xi64>
  // CHECK-NEXT: ap.view %x[i0 floordiv 4, i0 mod 4] : tensor<?xf32, #shape.dims<4 * S0>>
  %flat = ap.view %x[i0 floordiv 4, i0 mod 4] : tensor<?xf32, #shape.dims<4 * S0>>
  // CHECK-NEXT: ap.concat %x, %large {axis = 0 : i64} : tensor<?x4xf32, #shape.dims<S0 + 8, 4>>
  %both = ap.concat %x, %large {axis = 0} : tensor<?x4xf32, #shape.dims<S0 + 8, 4>>
  // CHECK-NEXT: ap.gather %x, %at {axis = 0 : i64} : tensor<2x4xf32>
  %rows = ap.gather %x, %at {axis = 0} : tensor<2x4xf32>
  func.return
}

func.func @arithmetic(%x: tensor<4xf32>) {
  // CHECK: %less = ap.less %x, %x : tensor<4xi1>
  %less = ap.less %x, %x : tensor<4xi1>
  // CHECK-NEXT: %exp = ap.exp %x : tensor<4xf32>
  %exp = ap.exp %x : tensor<4xf32>
  // CHECK-NEXT: %pick = ap.select %less, %x, %exp : tensor<4xf32>
  %pick = ap.select %less, %x, %exp : tensor<4xf32>
  // CHECK-NEXT: ap.cast %pick : tensor<4xui8>
  %byte = ap.cast %pick : tensor<4xui8>
  func.return
}

func.func @anchors(%x: tensor<1x8x4xf32>, %w: tensor<4x2xf32>, %f: tensor<3x4x2xf32>) {
  // CHECK: ap.matmul %x, %w : tensor<1x8x2xf32>
  %product = ap.matmul %x, %w : tensor<1x8x2xf32>
  // CHECK-NEXT: ap.reduce %x {kind = "max", axes = array<i64: 2>} : tensor<1x8x1xf32>
  %most = ap.reduce %x {kind = "max", axes = array<i64: 2>} : tensor<1x8x1xf32>
  // CHECK-NEXT: ap.conv %x, %f {strides = array<i64: 2>, dilations = array<i64: 1>, before = #shape.dims<1>, groups = 1 : i64} : tensor<1x4x2xf32>
  %conv = ap.conv %x, %f {strides = array<i64: 2>, dilations = array<i64: 1>, before = #shape.dims<1>, groups = 1} : tensor<1x4x2xf32>
  // CHECK-NEXT: ap.window %x {strides = array<i64: 2>, dilations = array<i64: 1>, before = #shape.dims<0>, kind = "add", sizes = array<i64: 2>} : tensor<1x4x4xf32>
  %pool = ap.window %x {strides = array<i64: 2>, dilations = array<i64: 1>, before = #shape.dims<0>, kind = "add", sizes = array<i64: 2>} : tensor<1x4x4xf32>
  func.return
}

func.func @sequential(%x: tensor<2x8xf32>, %at: tensor<2xi64>) {
  // CHECK: ap.sort %x {axis = 1 : i64, descending = true} : tensor<2x3xi64>
  %top = ap.sort %x {axis = 1, descending = true} : tensor<2x3xi64>
  // CHECK-NEXT: ap.scan %x {axis = 1 : i64, kind = "add"} : tensor<2x8xf32>
  %sums = ap.scan %x {axis = 1, kind = "add"} : tensor<2x8xf32>
  // CHECK-NEXT: ap.scatter %x, %at, %sums {axis = 0 : i64, kind = "replace"} : tensor<2x8xf32>
  %put = ap.scatter %x, %at, %sums {axis = 0, kind = "replace"} : tensor<2x8xf32>
  // CHECK-NEXT: ap.search %sums, %x {right = true} : tensor<2x8xi64>
  %found = ap.search %sums, %x {right = true} : tensor<2x8xi64>
  func.return
}

func.func @fusion(%x: tensor<4xf32>) {
  // CHECK: %y = ap.fusion(%in = %x) slots [0] {
  %y = ap.fusion(%in = %x) slots [0] {
    %at = index.program(%i) {
      index.yield %i
    }
    // CHECK: %read = ap.load %at, %in : tensor<4xf32>
    %read = ap.load %at, %in : tensor<4xf32>
    // CHECK-NEXT: %one = ap.choose %at, %read, %read : tensor<4xf32>
    %one = ap.choose %at, %read, %read : tensor<4xf32>
    // CHECK-NEXT: %out = ap.store %at, %one : tensor<4xf32>
    %out = ap.store %at, %one : tensor<4xf32>
    // CHECK-NEXT: ap.yield %out
    ap.yield %out
  }
  func.return
}
