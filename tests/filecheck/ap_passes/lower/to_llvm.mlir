// RUN: xdsl-opt %s -p ap-lower-to-llvm --split-input-file --verify-diagnostics | filecheck %s

builtin.module attributes {ap.target = "x86-64-v3"} {
  func.func private @relu(%begin: index, %end: index, %thread: index, %x: memref<?xf32>, %y: memref<?xf32>) {
    %one = index.constant 1
    %zero = arith.constant dense<0.0> : vector<4xf32>
    scf.for %i = %begin to %end step %one {
      %given = vector.load %x[%i] : memref<?xf32>, vector<4xf32>
      %negative = kernel.compare %given, %zero {predicate = "olt"} : vector<4xi1>
      %result = kernel.blend %negative, %zero, %given : vector<4xf32>
      vector.store %result, %y[%i] : memref<?xf32>, vector<4xf32>
    }
    func.return
  }
  func.func @main() {
    "host.symbol"() <{symbol = "S0"}> : () -> ()
    "host.require"() <{sizes = #host.sizes<S0, 4>, relation = "at_least", origin = "relu"}> : () -> ()
    %x = "host.input"() <{label = "x", number = 0, element = "float32", sizes = #host.sizes<S0>}> : () -> memref<?xf32>
    %y = "host.output"() <{label = "y", number = 0, element = "float32", sizes = #host.sizes<S0>, squeezed = array<i64>}> : () -> memref<?xf32>
    %items = "host.size"() <{sizes = #host.sizes<S0 - 3>}> : () -> index
    "host.launch"(%items, %items, %x, %y) <{kernel = @relu}> : (index, index, memref<?xf32>, memref<?xf32>) -> ()
    func.return
  }
}

// The interface is derived from the host program.
// CHECK:      ap.interface = {{.*}}relu would get a size of {{.*}}kernel{{.*}}relu
// What xDSL's dialect cannot say on vectors is a call, which the back end replaces.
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
// CHECK:      llvm.func @relu_task
// CHECK:        llvm.call @relu
// The plan does the arithmetic, and a run only loads its results.
// CHECK:      llvm.func @apc_plan
// CHECK:        llvm.call @size.at_least
// CHECK:        llvm.call @size.add
// CHECK:      llvm.func @apc_run
// CHECK-NOT:    @size.
// CHECK:        llvm.mlir.addressof @relu_task
// CHECK-NEXT:   llvm.call @apc_launch

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = ap.exp %x : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// CHECK: ap.exp cannot be lowered to the llvm dialect

// -----

builtin.module attributes {ap.target = "x86-64-v3"} {
  func.func private @kernel(index, index, index, memref<?xf32>)
  func.func @main() {
    %one = index.constant 1
    "host.launch"(%one, %one, %one) <{kernel = @kernel}> : (index, index, index) -> ()
    func.return
  }
}

// CHECK: host.launch: its arguments are not those of @kernel

// -----

builtin.module attributes {ap.target = "x86-64-v3"} {
  func.func @main() {
    %size = "host.size"() <{sizes = #host.sizes<S7 + 1>}> : () -> index
    func.return
  }
}

// CHECK: host.size (%size): nothing gives the size S7 a value

// -----

builtin.module attributes {ap.target = "x86-64-v5"} {
}

// CHECK: there is no target x86-64-v5
