// Pooling with arithmetic on both sides, at any size.
func.func @main(%x: tensor<?x?x?x?xf32>, %gain: tensor<1x1x1xf32>) -> tensor<?x?x1x1xf32>
    attributes {ap.inputs = ["x", "gain"], ap.outputs = ["gate"]} {
  %energy = pd_op.square(%x) : tensor<?x?x?x?xf32>
  %mean = gap.pool(%energy) : tensor<?x?x1x1xf32>
  %scaled = pd_op.multiply(%mean, %gain) : tensor<?x?x1x1xf32>
  %gate = pd_op.sigmoid(%scaled) : tensor<?x?x1x1xf32>
  func.return %gate : tensor<?x?x1x1xf32>
}
