// RUN: ROUND_TRIP

// CHECK: %at = index.program(%i, %j) {
shape.SymbolicDim @S0
%at = index.program(%i, %j) {
  // CHECK-NEXT: %two = index.constant 2
  %two = index.constant 2
  // CHECK-NEXT: %n = shape.size S0 + 1
  %n = shape.size 1 + S0
  // CHECK-NEXT: %row = index.mul %i, %n
  %row = index.mul %i, %n
  // CHECK-NEXT: %sum = index.add %row, %j
  %sum = index.add %row, %j
  // CHECK-NEXT: %half = index.divu %sum, %two
  %half = index.divu %sum, %two
  // CHECK-NEXT: %odd = index.remu %sum, %two
  %odd = index.remu %sum, %two
  // CHECK-NEXT: %down = index.floordivs %half, %two
  %down = index.floordivs %half, %two
  // CHECK-NEXT: %low = index.mins %down, %odd
  %low = index.mins %down, %odd
  // CHECK-NEXT: %high = index.maxs %low, %j
  %high = index.maxs %low, %j
  // CHECK-NEXT: %a, %b = index.map(%high, %j) [i1, i0 mod 2]
  %a, %b = index.map(%high, %j) [i1, i0 mod 2]
  // CHECK-NEXT: %offset = index.flatten(%a, %b) [S0, 2]
  %offset = index.flatten(%a, %b) [S0, 2]
  // CHECK-NEXT: index.yield %offset
  index.yield %offset
}
