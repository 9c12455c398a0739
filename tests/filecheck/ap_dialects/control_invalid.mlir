// RUN: EACH_CASE | filecheck %s

func.func @main(%c: tensor<2xi1>) {
  // CHECK: a condition is one bool
  ap.if %c () { "ap.yield"() : () -> () } else () { "ap.yield"() : () -> () }
  func.return
}

// -----

func.func @main(%c: tensor<i1>, %x: tensor<4xf32>) {
  // CHECK: a value and its result differ in element type or rank
  %y = ap.if %c (%a = %x) { ap.yield %a } else (%b = %x) { ap.yield %b } : tensor<1x4xf32>
  func.return
}

// -----

func.func @main(%c: tensor<i1>, %x: tensor<4xf32>) {
  // CHECK: expected a value for each result
  %y = ap.while %c counting S0 to S1 (%a = %x : tensor<4xf32>) { ap.yield %a } : tensor<4xf32>
  func.return
}

// -----

func.func @main(%n: tensor<2xi64>) {
  // CHECK: expected a size each
  ap.find %n as [S0]
  func.return
}
