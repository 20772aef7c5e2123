# A binary mediator: the answer is a mean, and no method can reach zero error.
# ask: T -> Y
C := e_C
T := 0.5*C + e_T
M := 1.0*(T + 0.5*C**2 + e_M > 0.5)
Y := 1.5*M + tanh(T)*(1 + M) + 0.5*C + 0.6*e_Y
e_C, e_T, e_M, e_Y ~ Normal(0, 1)
