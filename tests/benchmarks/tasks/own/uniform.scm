# Bounded noise whose width depends on the cause.
# ask: T -> Y
C := e_C
T := C + e_T
M := 0.8*T - 0.3*C**2 + (1 + 0.4*tanh(T))*e_M
Y := M + sin(C) + e_Y
e_C ~ Normal(0, 1)
e_T, e_M, e_Y ~ Uniform(-1.5, 1.5)
