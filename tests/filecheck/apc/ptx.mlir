// RUN: xdsl-opt %s -p 'ap-gpu{precision=float16}' | xdsl-opt -p ap-gpu-to-llvm | xdsl-opt | filecheck %s --check-prefix LLVM
// RUN: xdsl-opt %s -p 'ap-gpu{precision=float16},ap-gpu-to-llvm' | xdsl-opt -t ptx | filecheck %s
// RUN: xdsl-opt %s -p 'ap-gpu{precision=tf32}' -t ptx | filecheck %s --check-prefix TF32
// RUN: EACH_CASE -t ptx | filecheck %s --check-prefix EARLY

// LLVM-NOT: "gpu.
// LLVM:     llvm.func @matmul_0({{.*}}nvvm.kernel
// LLVM:       "llvm.nvvm.read.ptx.sreg.tid.x"
// LLVM:       "llvm.nvvm.mma.m16n8k16.row.col.f32.f32"
// LLVM-NOT: func.func

// CHECK: .target sm_80
// CHECK: .pragma "nounroll";
// CHECK: .extern .shared .align 128 .b8 shared[]
// CHECK: .visible .entry matmul_0(
// CHECK: .reqntid 128
// CHECK: ldmatrix.sync.aligned.m8n8.x4.shared.b16
// CHECK: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// CHECK: ex2.approx.ftz.f32
// CHECK: st.global.v4

// TF32: cp.async.cg.shared.global
// TF32: cvt.rna.tf32.f32
// TF32: mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32

// EARLY: ptx needs GPU kernels: add -p ap-gpu
func.func @main(%a: tensor<?x64xf32>, %b: tensor<64x64xf32>) -> tensor<?x64xf32> {
  %c = pd_op.matmul(%a, %b) : tensor<?x64xf32>
  %d = pd_op.exp(%c) : tensor<?x64xf32>
  func.return %d : tensor<?x64xf32>
}
