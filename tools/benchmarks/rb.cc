// clang-format off
#include <chrono>
#include <cstdio>
#include <random>
#include <sched.h>
#include "runtime/model.h"
using namespace qatc; using namespace qatc::runtime;
int main(int c,char**v) try { int s=atoi(v[2]); Model m=Model::load(v[1],{atoi(v[3]),c>4?v[4]:""});
 Tensor x(DType::F32,{getenv("B")?atoi(getenv("B")):1,3,s,s}); std::mt19937 r(0); std::normal_distribution<float> n; for(float&f:x.values<float>())f=n(r);
 std::vector<Tensor> in{x}; auto out=m.run(in); double best=1e9; using C=std::chrono::steady_clock;
 uint64_t h=0; for(int64_t i=0;i<out[0].bytes();++i)h=h*1000003+uint8_t(out[0].data()[i]);
 auto L=m.profile(in); auto end=C::now()+std::chrono::milliseconds(getenv("MS")?atoi(getenv("MS")):1500);
 for(int k=0;C::now()<end;++k){ if(m.threads()==1&&k%8==0){cpu_set_t z;CPU_ZERO(&z);CPU_SET(k/8%2,&z);sched_setaffinity(0,sizeof z,&z);}
  auto P=m.profile(in); double a=0; for(size_t i=0;i<L.size();++i){a+=P[i].seconds;L[i].seconds=std::min(L[i].seconds,P[i].seconds);} best=std::min(best,a);}
 std::map<std::string,double> t; double sum=0; for(auto&l:L){ sum+=l.seconds; t[l.kernel]+=l.seconds; if(v[5][0]=='p'&&l.seconds>12e-6)printf("%s %s %s %.0f %.0f\n",l.module.c_str(),l.kernel.c_str(),to_string(l.shape).c_str(),l.seconds*1e6,l.macs/l.seconds/1e9);} for(auto&[k,z]:t)if(z>1e-5)printf("%s=%.0f ",k.c_str(),z*1e6);
 printf("sum %.3f best %.3f %04x\n",sum*1e3,best*1e3,unsigned(h%65521)); } catch(std::exception&e){puts(e.what());}
