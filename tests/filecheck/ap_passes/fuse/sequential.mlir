// RUN: xdsl-opt %s -p ap-fuse | filecheck %s

// A sort and a scan take in the ops on both sides, and a scatter only those in front.
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %scores = ap.exp %x : tensor<8xf32>
  %order = ap.sort %scores {axis = 0, descending = true} : tensor<8xi64>
  %at = ap.mul %order, %order : tensor<8xi64>
  %terms = ap.abs %x : tensor<8xf32>
  %sums = ap.scan %terms {axis = 0, kind = "add"} : tensor<8xf32>
  %roots = ap.sqrt %sums : tensor<8xf32>
  %zeros = ap.splat(0.0 : f32) : tensor<8xf32>
  %put = ap.scatter %zeros, %at, %roots {axis = 0, kind = "add"} : tensor<8xf32>
  %y = ap.log %put : tensor<8xf32>
  func.return %y : tensor<8xf32>
}

// CHECK:      ap.fusion
// CHECK-NEXT:   ap.exp
// CHECK-NEXT:   ap.sort
// CHECK-NEXT:   ap.mul
// CHECK:      ap.fusion
// CHECK-NEXT:   ap.abs
// CHECK-NEXT:   ap.scan
// CHECK-NEXT:   ap.sqrt
// CHECK:      ap.fusion
// CHECK-NEXT:   ap.splat
// CHECK-NEXT:   ap.scatter
// CHECK-NEXT:   ap.yield
// CHECK:      ap.fusion
// CHECK-NEXT:   ap.log
