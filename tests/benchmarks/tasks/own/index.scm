# A nonlinearity of a sum of five parents.
# ask: T -> Y
X1 := e_X1
X2 := 0.5*X1 + e_X2
X3 := e_X3
X4 := e_X4
T := 0.5*X1 + e_T
Y := 4*sigmoid(1.2*T + X1 - X2 + 0.6*X3) + softplus(X4 - T) + 0.5*e_Y
e_X1, e_X2, e_X3, e_X4, e_T, e_Y ~ Normal(0, 1)
