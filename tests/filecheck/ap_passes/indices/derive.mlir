// RUN: EACH_CASE -p ap-derive-indices | filecheck %s

// A transposed operand is read, and a transposed result written, at the product's coordinates.
// CHECK-LABEL: @main
// CHECK: %[[PRODUCT:.*]] = ap.matmul
// CHECK-NEXT: %[[AT:.*]] = index.program(%[[ROW:.*]], %[[COLUMN:.*]]) {
// CHECK-NEXT: %[[STRIDE:.*]] = shape.size S0
// CHECK-NEXT: %[[LINE:.*]] = index.mul %[[STRIDE]], %[[COLUMN]]
// CHECK-NEXT: index.add %[[LINE]], %[[ROW]]
// CHECK: ap.store %[[AT]], %[[PRODUCT]] : tensor<8x?xf32, #shape.dims<8, S0>>
shape.SymbolicDim @S0
func.func @main(%x: tensor<?x4xf32, #shape.dims<S0, 4>>, %w: tensor<8x4xf32>) -> tensor<8x?xf32, #shape.dims<8, S0>> {
  %y = ap.fusion(%a = %x, %b = %w) {
    %right = ap.view %b[i1, i0] : tensor<4x8xf32>
    %product = ap.matmul %a, %right : tensor<?x8xf32, #shape.dims<S0, 8>>
    %turned = ap.view %product[i1, i0] : tensor<8x?xf32, #shape.dims<8, S0>>
    ap.yield %turned
  }
  func.return %y : tensor<8x?xf32, #shape.dims<8, S0>>
}

// -----

// A reshape costs no division, and a concat becomes a choice between loads.
// CHECK-LABEL: @main
// CHECK-NOT: {{index.divu|index.remu|ap.view|ap.concat}}
// CHECK: ap.choose
// CHECK-NOT: {{index.divu|index.remu}}
// CHECK: func.return
func.func @main(%x: tensor<2x3xf32>) -> tensor<8xf32> {
  %y = ap.fusion(%a = %x) {
    %flat = ap.view %a[i0 floordiv 3, i0 mod 3] : tensor<6xf32>
    %zeros = ap.splat(0.0 : f32) : tensor<2xf32>
    %padded = ap.concat %flat, %zeros {axis = 0} : tensor<8xf32>
    ap.yield %padded
  }
  func.return %y : tensor<8xf32>
}

// -----

// A gather's position is one more coordinate, with its limit.
// CHECK-LABEL: @main
// CHECK: index.program(%{{[^,]*}}, %{{[^,]*}}, %{{[^,]*}}) {
// CHECK: ap.load {{.*}} {limit = #shape.dims<9>} : tensor<2x4xf32>
func.func @main(%table: tensor<9x4xf32>, %ids: tensor<2xi64>) -> tensor<2x4xf32> {
  %y = ap.fusion(%a = %table, %b = %ids) {
    %rows = ap.gather %a, %b {axis = 0} : tensor<2x4xf32>
    ap.yield %rows
  }
  func.return %y : tensor<2x4xf32>
}

// -----

// CHECK: a result does not follow from the fusion's anchor
func.func @main(%x: tensor<4x4xf32>) -> tensor<4xf32> {
  %y = ap.fusion(%a = %x) {
    %product = ap.matmul %a, %a : tensor<4x4xf32>
    %diagonal = ap.view %product[i0, i0] : tensor<4xf32>
    ap.yield %diagonal
  }
  func.return %y : tensor<4xf32>
}
