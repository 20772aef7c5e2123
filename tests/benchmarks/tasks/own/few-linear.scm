# Few rows, and eight parents that act linearly.
# ask: T -> Y
# rows: 100
X1 := e_X1
X2 := 0.5*X1 + e_X2
X3 := e_X3
X4 := e_X4
X5 := 0.5*X4 + e_X5
X6 := e_X6
X7 := e_X7
T := 0.5*X1 - 0.5*X2 + e_T
Y := T + X1 - 0.7*X3 + 0.1*X4 + 0.1*X5 + 0.1*X6 + 0.1*X7 + e_Y
e_X1, e_X2, e_X3, e_X4, e_X5, e_X6, e_X7, e_T, e_Y ~ Normal(0, 1)
