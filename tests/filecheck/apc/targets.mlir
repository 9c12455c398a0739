// RUN: xdsl-opt %s -p ap-cpu -t ap-llvm-ir | filecheck %s --check-prefix IR
// RUN: xdsl-opt %s -p ap-cpu -t ap-asm | filecheck %s --check-prefix X86
// RUN: xdsl-opt %s -p 'ap-cpu{processor=aarch64}' -t ap-asm | filecheck %s --check-prefix ARM
// RUN: xdsl-opt %s -p ap-cpu -t 'ap-asm{processor=aarch64}' | filecheck %s --check-prefix ARM
// RUN: EACH_CASE -t ap-asm | filecheck %s --check-prefix EARLY

// IR-DAG: fadd <{{[0-9]+}} x float>
// IR-DAG: define {{.*}} @apc_run(
// X86: vaddps {{.*}}ymm
// ARM: fadd v{{[0-9]+}}.4s
// EARLY: ap-asm needs the llvm dialect: add -p ap-cpu
func.func @main(%a: tensor<?x64xf32>, %b: tensor<64xf32>) -> tensor<?x64xf32> {
  %c = pd_op.add(%a, %b) : tensor<?x64xf32>
  func.return %c : tensor<?x64xf32>
}
