// RUN: xdsl-opt %s -p 'ap-derive-indices{stepwise=true},ap-compose-indices,ap-simplify-indices,ap-flatten-indices,ap-translate-indices' --print-between-passes | filecheck %s

// Two reshapes and a transpose: y[i, j, k] = x[i, 2 * k + j].
shape.SymbolicDim @S0
func.func @main(%x: tensor<?x6xf32, #shape.dims<S0, 6>>) -> tensor<?x2x3xf32, #shape.dims<S0, 2, 3>> {
  %y = ap.fusion(%in = %x) {
    %flat = ap.view %in[i0 floordiv 6, i0 mod 6] : tensor<?xf32, #shape.dims<6 * S0>>
    %pairs = ap.view %flat[6 * i0 + 2 * i1 + i2] : tensor<?x3x2xf32, #shape.dims<S0, 3, 2>>
    %turned = ap.view %pairs[i0, i2, i1] : tensor<?x2x3xf32, #shape.dims<S0, 2, 3>>
    ap.yield %turned
  }
  func.return %y : tensor<?x2x3xf32, #shape.dims<S0, 2, 3>>
}

// CHECK-LABEL: IR after ap-derive-indices
// CHECK: index.program
// CHECK-NEXT: index.map({{.*}}) [i0, i2, i1]
// CHECK-NEXT: index.map({{.*}}) [6 * i0 + 2 * i1 + i2]
// CHECK-NEXT: index.map({{.*}}) [i0 floordiv 6, i0 mod 6]
// CHECK-NEXT: index.flatten({{.*}}) [S0, 6]

// CHECK-LABEL: IR after ap-compose-indices
// CHECK: index.program
// CHECK-NEXT: index.map({{.*}}) [(i1 + 2 * i2) floordiv 6 + i0, (i1 + 2 * i2) mod 6]
// CHECK-NEXT: index.flatten

// CHECK-LABEL: IR after ap-simplify-indices
// CHECK: index.program
// CHECK-NEXT: index.map({{.*}}) [i0, i1 + 2 * i2]
// CHECK-NEXT: index.flatten

// CHECK-LABEL: IR after ap-flatten-indices
// CHECK: index.program
// CHECK-NEXT: index.map({{.*}}) [6 * i0 + i1 + 2 * i2]
// CHECK-NEXT: index.yield

// CHECK: builtin.module
// CHECK: index.program
// CHECK-NEXT: index.constant 6
// CHECK-NEXT: index.mul
// CHECK-NOT: index.map
