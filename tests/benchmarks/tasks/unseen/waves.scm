# A fast wave and a kink.
# ask: T -> Y
C := e_C
T := 0.5*C + e_T
M := sin(3*T) + Abs(C) + 0.4*e_M
Y := M*exp(-C**2/2) + Abs(T - 0.5) + e_Y
e_C, e_M ~ Normal(0, 1)
e_T ~ Uniform(-2, 2)
e_Y ~ Laplace(0, 0.3)
