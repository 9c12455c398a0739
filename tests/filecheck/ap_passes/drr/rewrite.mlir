// RUN: xdsl-opt %s --split-input-file -p 'ap-rewrite{rules="%S/rules.py" explain=true},dce' 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix WHY < %t
// RUN: xdsl-opt %s --split-input-file -p 'ap-rewrite{rules="%S/rules.py" disable=Silu}' | filecheck %s --check-prefix OFF

// Operands in either order.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[Y:.*]] = pd_op.silu(%x)
// CHECK-NEXT: func.return %[[Y]]
// WHY: Silu on pd_op.sigmoid (%gate): matched
// OFF-NOT: pd_op.silu
// OFF: ap.reduce %x {kind = "add", axes = array<i64: 0, 1>}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %gate = pd_op.sigmoid(%x) : tensor<4xf32>
  %y = pd_op.multiply(%gate, %x) : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// -----

// A value that is still used is not dropped, and another operand is no match.
// CHECK-LABEL: @main
// CHECK-NOT: pd_op.silu
// CHECK: func.return
// WHY: Silu on pd_op.sigmoid (%used): stopped at gate: it is used outside the match, and not replaced
// WHY: Silu on pd_op.sigmoid (%other): stopped at x->pd_op.multiply[multiply]: the operand is another value
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %used = pd_op.sigmoid(%x) : tensor<4xf32>
  %y = pd_op.multiply(%x, %used) : tensor<4xf32>
  %other = pd_op.sigmoid(%x) : tensor<4xf32>
  %z = pd_op.multiply(%y, %other) : tensor<4xf32>
  func.return %used, %z : tensor<4xf32>, tensor<4xf32>
}

// -----

// Attributes are matched and computed.
// CHECK-LABEL: @main
// CHECK-NEXT: ap.reduce %x {kind = "add", axes = array<i64: 0, 1>}
// CHECK-NEXT: ap.reduce %{{.*}} {kind = "max"
// WHY: stopped at ap.reduce[second]: combiner is 'max'
func.func @main(%x: tensor<2x3x4xf32>) -> tensor<1x1x1xf32> {
  %a = ap.reduce %x {kind = "add", axes = array<i64: 0>} : tensor<1x3x4xf32>
  %b = ap.reduce %a {kind = "add", axes = array<i64: 1>} : tensor<1x1x4xf32>
  %c = ap.reduce %b {kind = "max", axes = array<i64: 2>} : tensor<1x1x1xf32>
  func.return %c : tensor<1x1x1xf32>
}

// -----

// Rules and dead-code elimination reach into index programs.
// CHECK-LABEL: @main
// CHECK: index.program(%i) {
// CHECK-NEXT: index.yield %i
// WHY: TimesOne on index.constant (%two): stopped at constraint: the factor is not 1
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = ap.fusion(%in = %x) {
    %at = index.program(%i) {
      %one = index.constant 1
      %two = index.constant 2
      %same = index.mul %one, %i
      %unused = index.mul %i, %two
      index.yield %same
    }
    %read = ap.load %at, %in : tensor<4xf32>
    ap.yield %read
  }
  func.return %y : tensor<4xf32>
}
