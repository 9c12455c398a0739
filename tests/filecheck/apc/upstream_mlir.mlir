// Upstream MLIR reads what the pipeline ends in. Only the module's own attributes are foreign to it.
// REQUIRES: mlir
// RUN: xdsl-opt %demo -p ap-cpu | mlir-translate-22 --allow-unregistered-dialect --mlir-to-llvmir | filecheck %s

// CHECK: call <{{[0-9]+}} x float> @llvm.fm
// CHECK: define i64 @apc_run(
