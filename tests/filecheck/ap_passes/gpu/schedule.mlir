// RUN: xdsl-opt %s -p ap-gpu --split-input-file | xdsl-opt --split-input-file | filecheck %s
// RUN: xdsl-opt %s -p 'ap-gpu{precision=bfloat16}' --split-input-file | xdsl-opt --split-input-file | filecheck %s --check-prefix BF16

// One kernel assumes that the size is a multiple of 4, and one does not. The sizes choose.
shape.SymbolicDim @S0
func.func @main(%x: tensor<?xf32, #shape.dims<S0>>) -> tensor<?xf32, #shape.dims<S0>> {
  %y = ap.mul %x, %x : tensor<?xf32, #shape.dims<S0>>
  func.return %y : tensor<?xf32, #shape.dims<S0>>
}

// CHECK:      gpu.container_module
// CHECK:      "gpu.module"() <{sym_name = "kernels"}>
// CHECK:        "gpu.func"
// CHECK:          "gpu.thread_id"
// CHECK:          "gpu.block_id"
// CHECK:          vector.load {{.*}} vector<4xf32>
// CHECK:          vector.store
// CHECK:        sym_name = "loop_0", gpu.kernel, nvvm.reqntid = array<i32: 256, 1, 1>
// CHECK-NOT:      vector.
// CHECK:        sym_name = "loop_1"
// CHECK:      func.func @main
// CHECK:        "gpu.launch_func"({{.*}}kernel = @kernels::@loop_0
// CHECK:        "gpu.launch_func"({{.*}}kernel = @kernels::@loop_1

// -----

// A warp keeps a row in registers, so the division does not load it again.
func.func @main(%x: tensor<4x256xf32>) -> tensor<4x256xf32> {
  %sum = ap.reduce %x {kind = "add", axes = array<i64: 1>} : tensor<4x1xf32>
  %wide = ap.view %sum[i0, 0] : tensor<4x256xf32>
  %y = ap.div %x, %wide : tensor<4x256xf32>
  func.return %y : tensor<4x256xf32>
}

// CHECK:           "gpu.func"
// CHECK-COUNT-2:     vector.load
// CHECK-COUNT-5:     "nvvm.shfl.sync"{{.*}}#nvvm<shfl_kind bfly>
// CHECK-NOT:         {{load|barrier}}
// CHECK:           sym_name = "reduce_0"

// -----

// A ring of tiles is filled two steps ahead, and two layers of one shape share a kernel.
func.func @main(%x: tensor<32x512xf32>, %w: tensor<512x512xf32>) -> tensor<32x512xf32> {
  %h = ap.matmul %x, %w : tensor<32x512xf32>
  %y = ap.matmul %h, %w : tensor<32x512xf32>
  func.return %y : tensor<32x512xf32>
}

// CHECK:      "gpu.func"
// CHECK:        scf.for {{.*}} iter_args
// CHECK-NEXT:     "nvvm.cp.async.wait.group"() <{n = 1 : i32}>
// CHECK-NEXT:     "gpu.barrier"
// CHECK:          "nvvm.cp.async.shared.global"{{.*}}size = 16 : i32
// CHECK:          "nvvm.cp.async.commit.group"
// CHECK-NOT:      nvvm.mma
// CHECK:          math.fma
// CHECK:      sym_name = "matmul_0"
// CHECK-NOT:  "gpu.func"
// CHECK:        kernel = @kernels::@matmul_0
// CHECK:        kernel = @kernels::@matmul_0

// BF16:       "nvvm.ldmatrix"{{.*}}#nvvm.mma_layout<row>
// BF16:       "nvvm.ldmatrix"{{.*}}#nvvm.mma_layout<col>
// BF16:       "nvvm.mma.sync"{{.*}}#nvvm.shape<m = 16, n = 8, k = 16>{{.*}}#nvvm.mma_type<bf16>
