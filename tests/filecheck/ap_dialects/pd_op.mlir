// RUN: ROUND_TRIP

func.func @main(%x: tensor<?x4xf32>, %axis: tensor<1xi64>) {
  // CHECK: %w = pd_op.parameter {name = "fc.w_0", value = #ap.file<"model.pdiparams", 24>} : tensor<4xf32>
  %w = pd_op.parameter {name = "fc.w_0", value = #ap.file<"model.pdiparams", 24>} : tensor<4xf32>
  // CHECK-NEXT: pd_op.relu(%x) : tensor<?x4xf32>
  %plain = pd_op.relu(%x) : tensor<?x4xf32>
  // CHECK-NEXT: pd_op.layer_norm(%x, none, %w) {epsilon = 5.000000e-01 : f64} : tensor<?x4xf32>
  %optional = pd_op.layer_norm(%x, none, %w) {epsilon = 0.5} : tensor<?x4xf32>
  // CHECK-NEXT: pd_op.concat([%x, %plain], %axis) : tensor<?x?xf32>
  %list = pd_op.concat([%x, %plain], %axis) : tensor<?x?xf32>
  // CHECK-NEXT: pd_op.split_with_num(%x, %axis) {num = 2 : i64} : tensor<?x2xf32>, tensor<?x2xf32>
  %left, %right = pd_op.split_with_num(%x, %axis) {num = 2} : tensor<?x2xf32>, tensor<?x2xf32>
  // CHECK-NEXT: pd_op.full_int_array() {value = [0 : i64, -1 : i64]} : tensor<2xi64>
  %none = pd_op.full_int_array() {value = [0, -1]} : tensor<2xi64>
  func.return
}
