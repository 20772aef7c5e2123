# Few rows, twelve parents and one interaction.
# ask: T -> Y
# rows: 400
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
T := 0.5*X1 + e_T
Y := T + 0.8*T*X3 + 2*tanh(X1) + 0.02*X4 + 0.02*X5 + 0.02*X6 + 0.02*X7 + 0.02*X8 + 0.02*X9 + 0.02*X10 + 0.02*X11 + 0.8*e_Y
e_X1, e_X2, e_X3, e_X4, e_X5, e_X6, e_X7, e_X8, e_X9, e_X10, e_X11, e_T, e_Y ~ Normal(0, 1)
