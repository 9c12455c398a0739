// RUN: EACH_CASE -p ap-simplify | filecheck %s

// Constants fold.
// CHECK-LABEL: @main
// CHECK-NEXT: ap.constant(dense<[1, 4]> : tensor<2xi64>)
// CHECK-NEXT: func.return
func.func @main() -> tensor<2xi64> {
  %a = ap.constant(dense<[1, 2]> : tensor<2xi64>) : tensor<2xi64>
  %b = ap.mul %a, %a : tensor<2xi64>
  func.return %b : tensor<2xi64>
}

// -----

// A reshape and its inverse cancel at any size, and a neutral operand goes.
// CHECK-LABEL: @main
// CHECK-NEXT: func.return %x
shape.SymbolicDim @S0
func.func @main(%x: tensor<?x4xf32, #shape.dims<S0, 4>>) -> tensor<?x4xf32, #shape.dims<S0, 4>> {
  %flat = ap.view %x[i0 floordiv 4, i0 mod 4] : tensor<?xf32, #shape.dims<4 * S0>>
  %one = ap.splat(1.0 : f32) : tensor<?xf32, #shape.dims<4 * S0>>
  %same = ap.mul %one, %flat : tensor<?xf32, #shape.dims<4 * S0>>
  %back = ap.view %same[4 * i0 + i1] : tensor<?x4xf32, #shape.dims<S0, 4>>
  func.return %back : tensor<?x4xf32, #shape.dims<S0, 4>>
}

// -----

// A slice within one part of a concat reads that part. One across two parts stays.
// CHECK-LABEL: @main
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %both = ap.concat %a, %b {axis = 0} : tensor<8xf32>
  // CHECK: ap.view %b[i0 + 1]
  %within = ap.view %both[i0 + 5] : tensor<2xf32>
  // CHECK-NEXT: ap.view %both[i0 + 3]
  %across = ap.view %both[i0 + 3] : tensor<2xf32>
  func.return %within, %across : tensor<2xf32>, tensor<2xf32>
}

// -----

// A broadcast constant is not expanded, and a division by zero is left to fail at run time.
// CHECK-LABEL: @main
func.func @main() -> (tensor<99x2xi64>, tensor<2xi64>) {
  %a = ap.constant(dense<[1, 0]> : tensor<2xi64>) : tensor<2xi64>
  // CHECK: ap.view %a[i1]
  %wide = ap.view %a[i1] : tensor<99x2xi64>
  // CHECK-NEXT: ap.floor_div %a, %a
  %ratio = ap.floor_div %a, %a : tensor<2xi64>
  func.return %wide, %ratio : tensor<99x2xi64>, tensor<2xi64>
}
