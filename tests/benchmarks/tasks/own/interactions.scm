# Products of parents.
# ask: T -> Y
A := e_A
B := e_B
T := 0.5*A - 0.4*B + e_T
M := T*A + 0.5*B + 0.7*e_M
Y := tanh(M)*B + 0.5*T*sigmoid(2*A) + 0.5*e_Y
e_A, e_B, e_T, e_M, e_Y ~ Normal(0, 1)
