# Ten parents, a smooth interaction, and a scale that varies.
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
T := 0.4*X1 + 0.4*X4 + e_T
Y := 3*sin(0.7*T*sigmoid(X1)*2) + 0.5*X2**2 + softplus(2*X3) + 0.02*X4 + 0.02*X5 + 0.02*X6 + 0.02*X7 + 0.02*X8 + 0.02*X9 + exp(0.3*T)*0.6*e_Y
e_X1, e_X2, e_X3, e_X4, e_X5, e_X6, e_X7, e_X8, e_X9, e_T, e_Y ~ Normal(0, 1)
