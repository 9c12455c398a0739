// RUN: xdsl-opt %s -p ap-lower-to-llvm --split-input-file --verify-diagnostics | filecheck %s

func.func private @relu(%begin: index, %end: index, %thread: index, %data: memref<?xf32>) {
  %one = index.constant 1
  %zero = arith.constant dense<0.0> : vector<4xf32>
  scf.for %i = %begin to %end step %one {
    %x = vector.load %data[%i] : memref<?xf32>, vector<4xf32>
    %negative = kernel.compare %x, %zero {predicate = "olt"} : vector<4xi1>
    %y = kernel.blend %negative, %zero, %x : vector<4xf32>
    vector.store %y, %data[%i] : memref<?xf32>, vector<4xf32>
  }
  func.return
}
func.func @main(%pool: memref<?xi8>, %data: memref<?xf32>, %n: index) {
  ap.launch @relu on %pool : memref<?xi8> items %n grain %n (%data : memref<?xf32>)
  func.return
}

// What xDSL's dialect cannot say on vectors is a call, which the back end inlines.
// CHECK:      llvm.func @ap.fcmp_olt.v4i1.v4f32
// CHECK:      llvm.func @apc_launch
// CHECK:      llvm.func internal @relu({{.*}}!llvm.ptr {llvm.noalias})
// CHECK:        llvm.cond_br
// CHECK:        llvm.getelementptr
// CHECK-NEXT:   llvm.load
// CHECK-NEXT:   llvm.call @ap.fcmp_olt.v4i1.v4f32
// CHECK-NEXT:   llvm.call @ap.select.v4f32.v4i1
// CHECK:        llvm.store
// CHECK:        llvm.cond_br
// CHECK:      llvm.func internal @relu_task
// CHECK:        llvm.call @relu
// CHECK:      llvm.func internal @main
// CHECK:        llvm.mlir.addressof @relu_task
// CHECK-NEXT:   llvm.call @apc_launch
// CHECK:      llvm.func @apc_main

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = ap.exp %x : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// CHECK: ap.exp cannot be lowered to the llvm dialect
