// RUN: xdsl-opt %s -p ap-lift-scalars | filecheck %s
// RUN: xdsl-opt %s -p ap-lift-scalars,ap-lift-scalars | filecheck %s

// The scale and the shift leave. A number that a person would type stays, and so does a bound.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = ap.fusion(%a = %x) {
    %scale = ap.splat(1.2345678 : f32) : tensor<4xf32>
    %scaled = ap.mul %a, %scale : tensor<4xf32>
    %shift = ap.splat(0.7654321 : f32) : tensor<4xf32>
    %shifted = ap.add %scaled, %shift : tensor<4xf32>
    %typed = ap.splat(0.2 : f32) : tensor<4xf32>
    %damped = ap.mul %shifted, %typed : tensor<4xf32>
    %bound = ap.splat(0.3456789 : f32) : tensor<4xf32>
    %clipped = ap.max %damped, %bound : tensor<4xf32>
    ap.yield %clipped
  }
  func.return %y : tensor<4xf32>
}

// CHECK:      %[[NUMBERS:.*]] = ap.constant(dense<[1.234{{.*}}, 0.765{{.*}}]>
// CHECK-NEXT: ap.fusion(%a = %x, %[[INSIDE:.*]] = %[[NUMBERS]]) {
// CHECK-NEXT:   %scale = ap.view %[[INSIDE]][0]
// CHECK-NEXT:   ap.mul
// CHECK-NEXT:   %shift = ap.view %[[INSIDE]][1]
// CHECK-NEXT:   ap.add
// CHECK-NEXT:   %typed = ap.splat
// CHECK-NEXT:   ap.mul
// CHECK-NEXT:   %bound = ap.splat
