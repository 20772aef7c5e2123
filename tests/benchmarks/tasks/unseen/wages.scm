# Mixed parents and a binary cause whose effect varies.
# ask: degree -> savings
urban := e_urban
age := 20 + e_age
degree := 1.0*(0.6*urban + e_degree > 0.5)
wage := exp(2 + 0.4*degree + 0.2*urban + (0.5 + 0.4*degree)*tanh((age - 30)/12) + 0.35*e_wage)
savings := 0.02*wage*(age - 18) - 2*urban + 0.2*wage*e_savings
e_urban ~ Bernoulli(0.6)
e_age ~ Uniform(0, 45)
e_degree, e_wage, e_savings ~ Normal(0, 1)
