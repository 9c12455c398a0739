// RUN: xdsl-opt %s -p ap-infer-shapes,ap-fuse,ap-derive-indices,ap-plan-memory | filecheck %s
// RUN: xdsl-opt %s -p ap-infer-shapes,ap-fuse,ap-derive-indices,ap-plan-memory,ap-schedule-cpu \
// RUN:   | xdsl-opt -p ap-cpu -t ap-llvm-ir | filecheck %s --check-prefix LLVM

func.func @main(%x: tensor<8xf32>, %n: tensor<i64>) -> tensor<8xf32> {
  ap.find %n as [S0]
  %filled = ap.for counting S1 to S0 (%buffer = %x : tensor<8xf32>) {
    %at = ap.iota S1 : tensor<1xi64>
    %value = ap.splat(1.0 : f32) : tensor<1xf32>
    %next = ap.scatter %buffer, %at, %value {axis = 0, kind = "add"} : tensor<8xf32>
    ap.yield %next
  } : tensor<8xf32>
  func.return %filled : tensor<8xf32>
}

// The input is the caller's, so it is copied into a growable buffer. The scatter works there in place.
// CHECK:      %[[COPY:\w+]] = ap.fusion(%{{\w+}} = %x) slots [growable 0]
// CHECK:      ap.for counting S1 to S0 slots [growable 0] (%buffer = %[[COPY]]
// CHECK-NEXT:   ap.fusion(%{{\w+}} = %buffer) slots [growable 0]

// LLVM: @scatter_
// LLVM: @apc_reserve
