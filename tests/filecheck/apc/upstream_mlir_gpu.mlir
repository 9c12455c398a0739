// Upstream MLIR verifies the kernels and their launches, before and after lowering.
// REQUIRES: mlir
// RUN: xdsl-opt %demo -p ap-gpu | mlir-opt-22 --allow-unregistered-dialect | filecheck %s
// RUN: xdsl-opt %s -p 'ap-gpu{precision=float16}' | mlir-opt-22 --allow-unregistered-dialect | filecheck %s --check-prefixes CHECK,MMA
// RUN: xdsl-opt %s -p 'ap-gpu{precision=bfloat16}' | mlir-opt-22 --allow-unregistered-dialect | filecheck %s --check-prefixes CHECK,MMA
// RUN: xdsl-opt %s -p 'ap-gpu{precision=tf32}' | mlir-opt-22 --allow-unregistered-dialect | filecheck %s --check-prefixes CHECK,MMA
// RUN: xdsl-opt %s -p 'ap-gpu{precision=float16},ap-gpu-to-llvm' | mlir-translate-22 --allow-unregistered-dialect --mlir-to-llvmir | filecheck %s --check-prefix LLVM

// CHECK: gpu.module @kernels
// CHECK:   gpu.func @{{.*}} kernel
// MMA:       nvvm.ldmatrix
// MMA:       nvvm.mma.sync
// MMA:       nvvm.shfl.sync
// CHECK: gpu.launch_func @kernels::@
// LLVM:  define ptx_kernel void @attention_0(
func.func @main(%q: tensor<2x?x16xf32>, %k: tensor<2x50x16xf32>) -> tensor<2x?x16xf32> {
  %scores = pd_op.matmul(%q, %k) {transpose_y = true} : tensor<2x?x50xf32>
  %weights = pd_op.softmax(%scores) {axis = -1} : tensor<2x?x50xf32>
  %y = pd_op.matmul(%weights, %k) : tensor<2x?x16xf32>
  func.return %y : tensor<2x?x16xf32>
}
