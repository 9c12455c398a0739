// RUN: EACH_CASE -p ap-decompose,ap-simplify,ap-fuse | filecheck %s

// A product takes its epilogue, with any number of operands and results.
// CHECK-LABEL: @main
// CHECK-NEXT: %{{.*}}, %{{.*}} = ap.fusion(%{{.*}} = %x, %{{.*}} = %w, %{{.*}} = %bias)
// CHECK-NEXT: ap.matmul
// CHECK-NEXT: ap.view
// CHECK-NEXT: ap.add
// CHECK-NEXT: ap.tanh
// CHECK-NEXT: ap.yield
// CHECK-NEXT: }
// CHECK-NEXT: func.return
func.func @main(%x: tensor<3x4xf32>, %w: tensor<4x8xf32>, %bias: tensor<8xf32>) -> (tensor<3x8xf32>, tensor<3x8xf32>) {
  %product = pd_op.matmul(%x, %w) : tensor<3x8xf32>
  %sum = pd_op.add(%product, %bias) : tensor<3x8xf32>
  %y = pd_op.tanh(%sum) : tensor<3x8xf32>
  func.return %sum, %y : tensor<3x8xf32>, tensor<3x8xf32>
}

// -----

// Attention is one kernel.
// CHECK-LABEL: @main
// CHECK-NEXT: ap.fusion
// CHECK-NOT: ap.fusion
// CHECK: func.return
func.func @main(%q: tensor<2x5x4xf32>, %k: tensor<2x5x4xf32>, %v: tensor<2x5x4xf32>) -> tensor<2x5x4xf32> {
  %scores = pd_op.matmul(%q, %k) {transpose_y = true} : tensor<2x5x5xf32>
  %weights = pd_op.softmax(%scores) : tensor<2x5x5xf32>
  %y = pd_op.matmul(%weights, %v) : tensor<2x5x4xf32>
  func.return %y : tensor<2x5x4xf32>
}

// -----

// The sum cannot join the first product, since the second lies between them: that would be a cycle.
// CHECK-LABEL: @main
// CHECK-NEXT: ap.fusion
// CHECK-NEXT: ap.matmul
// CHECK-NEXT: ap.yield
// CHECK: ap.fusion
// CHECK-NEXT: ap.matmul
// CHECK-NEXT: ap.add
func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %square = ap.matmul %x, %x : tensor<4x4xf32>
  %cube = ap.matmul %square, %x : tensor<4x4xf32>
  %y = ap.add %square, %cube : tensor<4x4xf32>
  func.return %y : tensor<4x4xf32>
}

// -----

// Arithmetic is not repeated under a broadcast.
// CHECK-LABEL: @main
// CHECK: ap.exp
// CHECK-NEXT: ap.yield
// CHECK: ap.view
// CHECK-NEXT: ap.add
func.func @main(%row: tensor<8xf32>, %x: tensor<99x8xf32>) -> tensor<99x8xf32> {
  %exp = ap.exp %row : tensor<8xf32>
  %y = pd_op.add(%exp, %x) : tensor<99x8xf32>
  func.return %y : tensor<99x8xf32>
}

// -----

// An output that is an input gets a copy.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[COPY:.*]] = ap.fusion(%{{.*}} = %x)
// CHECK: func.return %[[COPY]]
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  func.return %x : tensor<8xf32>
}
