# Twenty parents, of which three matter, and heavy tails.
# ask: T -> Y
X1 := e_X1
X2 := 0.5*X1 + e_X2
X3 := e_X3
X4 := e_X4
X5 := 0.5*X4 + e_X5
X6 := e_X6
X7 := e_X7
X8 := 0.5*X7 + e_X8
X9 := e_X9
X10 := e_X10
X11 := 0.5*X10 + e_X11
X12 := e_X12
X13 := e_X13
X14 := 0.5*X13 + e_X14
X15 := e_X15
X16 := e_X16
X17 := 0.5*X16 + e_X17
X18 := e_X18
X19 := e_X19
T := 0.5*X2 + e_T
Y := softplus(2*T + X1) - cos(2*X2) + 0.02*X3 + 0.02*X4 + 0.02*X5 + 0.02*X6 + 0.02*X7 + 0.02*X8 + 0.02*X9 + 0.02*X10 + 0.02*X11 + 0.02*X12 + 0.02*X13 + 0.02*X14 + 0.02*X15 + 0.02*X16 + 0.02*X17 + 0.02*X18 + 0.02*X19 + 0.5*e_Y
e_X1, e_X2, e_X3, e_X4, e_X5, e_X6, e_X7, e_X8, e_X9, e_X10, e_X11, e_X12, e_X13, e_X14, e_X15, e_X16, e_X17, e_X18, e_X19, e_T ~ Normal(0, 1)
e_Y ~ StudentT(3)
