# Five mechanisms in a row, each with its own noise.
# ask: A -> F
A := e_A
B := 1.2*A + e_B
C := B + tanh(B) + 0.5*e_C
D := 0.8*C - 0.5*A + e_D
E := 3*tanh(D/3) + (0.5 + 0.3*sigmoid(D))*e_E
F := E + 0.1*E**2 + 0.3*B + e_F
e_A, e_E ~ Normal(0, 1)
e_B ~ Uniform(-1, 1)
e_C ~ StudentT(4)
e_D ~ Exponential(1.5)
e_F ~ Laplace(0, 0.5)
