# The noise enters before a nonlinearity.
# ask: T -> Y
C := e_C
T := 0.6*C + e_T
M := (0.5*T + 0.3*C + 0.5*e_M)**3 + 0.5*T + 0.3*C + 0.5*e_M
Y := 3*tanh(0.4*M - 0.3*C + 0.4*e_Y)
e_C, e_T, e_M, e_Y ~ Normal(0, 1)
