# Few rows, with skew and a scale that varies.
# ask: T -> Y
# rows: 400
C := e_C
T := 0.5*C + e_T
Y := T + 0.3*T**2 - C + softplus(T)*(e_Y - 1)
e_C, e_T ~ Normal(0, 1)
e_Y ~ Gamma(4, 0.25)
