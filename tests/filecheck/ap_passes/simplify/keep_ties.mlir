// RUN: xdsl-opt %s -p ap-keep-ties | xdsl-opt | filecheck %s

func.func @main(%x: tensor<1x8x1xf32>, %w: tensor<3x1x1xf32>) -> (tensor<1x8x1xi1>, tensor<1x8x1xi1>) {
  %zero = ap.splat(0.0 : f32) : tensor<1x8x1xf32>
  %half = ap.splat(0.5 : f32) : tensor<1x8x1xf32>

  // An activation and a threshold see no ties.
  // CHECK: %hidden = ap.conv {{.*}}groups = 1 : i64}
  %hidden = ap.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, before = #shape.dims<1>, groups = 1} : tensor<1x8x1xf32>
  %negative = ap.less %hidden, %zero : tensor<1x8x1xi1>
  %relu = ap.select %negative, %zero, %hidden : tensor<1x8x1xf32>
  %strong = ap.less %half, %relu : tensor<1x8x1xi1>

  // CHECK: %heat = ap.conv {{.*}}direct}
  %heat = ap.conv %relu, %w {strides = array<i64: 1>, dilations = array<i64: 1>, before = #shape.dims<1>, groups = 1} : tensor<1x8x1xf32>
  %mirrored = ap.view %heat[0, 7 - i1, 0] : tensor<1x8x1xf32>
  %symmetric = ap.equal %heat, %mirrored : tensor<1x8x1xi1>
  func.return %strong, %symmetric : tensor<1x8x1xi1>, tensor<1x8x1xi1>
}
