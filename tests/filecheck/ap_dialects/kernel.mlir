// RUN: ROUND_TRIP

func.func @lanes(%v: vector<8xf32>, %buffer: memref<?xf32>, %at: index) {
  // CHECK: %mask = "kernel.compare"(%v, %v) <{predicate = "olt"}> : ({{.*}}) -> vector<8xi1>
  %mask = kernel.compare %v, %v {predicate = "olt"} : vector<8xi1>
  // CHECK-NEXT: "kernel.blend"(%mask, %v, %v) : ({{.*}}) -> vector<8xf32>
  %mixed = kernel.blend %mask, %v, %v : vector<8xf32>
  // CHECK-NEXT: "kernel.convert"(%v) <{kind = "fptosi"}> : (vector<8xf32>) -> vector<8xi32>
  %whole = kernel.convert %v {kind = "fptosi"} : vector<8xi32>
  // CHECK-NEXT: kernel.prefetch %buffer[%at] : memref<?xf32>
  kernel.prefetch %buffer[%at] : memref<?xf32>
  func.return
}
