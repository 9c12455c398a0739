// RUN: xdsl-opt %s -p ap-fuse,ap-derive-indices,ap-plan-memory,ap-schedule-cpu --split-input-file | filecheck %s
// RUN: xdsl-opt %s -p 'ap-fuse,ap-derive-indices,ap-plan-memory,ap-schedule-cpu{processor="x86-64-v4"}' --split-input-file | filecheck %s --check-prefix WIDE
// RUN: xdsl-opt %s -p ap-plan-memory,ap-schedule-cpu --split-input-file --verify-diagnostics | filecheck %s --check-prefix UNFUSED

// A row of unknown length is whole vectors and then masked ones. Its size is a parameter.
shape.SymbolicDim @S0
func.func @main(%x: tensor<?xf32, #shape.dims<S0>>) -> tensor<?xf32, #shape.dims<S0>> {
  %y = ap.mul %x, %x : tensor<?xf32, #shape.dims<S0>>
  func.return %y : tensor<?xf32, #shape.dims<S0>>
}

// CHECK:      func.func private @loop_0
// CHECK:        vector.load {{.*}} vector<16xf32>
// CHECK-NEXT:   arith.mulf
// CHECK-NEXT:   vector.store
// CHECK:        vector.maskedload {{.*}} vector<8xf32>
// CHECK:        vector.maskedstore
// CHECK:      func.func @main
// CHECK:        "host.launch"({{.*}}kernel = @loop_0
// WIDE:         vector.load {{.*}} vector<32xf32>
// UNFUSED:    ap.mul (%y) is not in a fusion, so it has no kernel

// -----

// A tile of sums is carried through the depth, and two layers of one shape share a kernel.
func.func @main(%x: tensor<6x16xf32>, %w: tensor<16x16xf32>) -> tensor<6x16xf32> {
  %h = ap.matmul %x, %w : tensor<6x16xf32>
  %y = ap.matmul %h, %w : tensor<6x16xf32>
  func.return %y : tensor<6x16xf32>
}

// CHECK:          func.func private @matmul_0
// CHECK:            scf.for {{.*}} iter_args
// CHECK-COUNT-12:     math.fma {{.*}} : vector<8xf32>
// CHECK-NEXT:         scf.yield
// CHECK-NOT:      func.func private
// CHECK:          func.func @main
// CHECK:            "host.launch"({{.*}}kernel = @matmul_0
// CHECK:            "host.launch"({{.*}}kernel = @matmul_0
// UNFUSED:        ap.matmul (%{{.*}}) is not in a fusion, so it has no kernel
