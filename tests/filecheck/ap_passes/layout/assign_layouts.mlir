// RUN: EACH_CASE -p ap-assign-layouts | filecheck %s

// A transpose sinks through arithmetic, a concat and a reduction, and cancels against the next.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[EXP:.*]] = ap.exp %x : tensor<2x5x3xf32>
// CHECK-NEXT: %[[BOTH:.*]] = ap.concat %[[EXP]], %x {axis = 2 : i64}
// CHECK-NEXT: %[[SUM:.*]] = ap.reduce %[[BOTH]] {kind = "add", axes = array<i64: 0>} : tensor<1x5x6xf32>
// CHECK-NEXT: func.return %[[SUM]]
func.func @main(%x: tensor<2x5x3xf32>) -> tensor<1x5x6xf32> {
  %first = ap.view %x[i0, i2, i1] : tensor<2x3x5xf32>
  %exp = ap.exp %first : tensor<2x3x5xf32>
  %both = ap.concat %exp, %first {axis = 1} : tensor<2x6x5xf32>
  %sum = ap.reduce %both {kind = "add", axes = array<i64: 0>} : tensor<1x6x5xf32>
  %last = ap.view %sum[0, i2, i1] : tensor<1x5x6xf32>
  func.return %last : tensor<1x5x6xf32>
}

// -----

// A broadcast has no say in the order.
// CHECK-LABEL: @main
func.func @main(%column: tensor<3xf32>, %x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %wide = ap.view %column[i0] : tensor<3x5xf32>
  // CHECK: %y = ap.add %wide, %x : tensor<3x5xf32>
  %y = ap.add %wide, %x : tensor<3x5xf32>
  func.return %y : tensor<3x5xf32>
}
