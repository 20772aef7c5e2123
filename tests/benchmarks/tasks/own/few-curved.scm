# Few rows, and a curve.
# ask: T -> Y
# rows: 200
C := e_C
T := 0.6*C + e_T
M := softplus(2*T) - 0.5*C + 0.5*e_M
Y := sin(M) + 0.5*M + 0.4*C + 0.5*e_Y
e_C, e_T, e_M, e_Y ~ Normal(0, 1)
